"""The few calls that LiteLLM sends from Rust, where no hook on an HTTP library can see them."""

from tokencurve.hooks.uncounted import warning_patches

PATCHES = [
    warning_patches(
        "litellm.rust_bridge.runtime",
        ["RustHandled"],
        "__init__",
        "LiteLLM's Rust client (anthropic.messages, OCR and Bedrock transcription)",
    )
]
