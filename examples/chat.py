"""A chat loop for any OpenAI-compatible server, counted by tokencurve.

Start `tokencurve up`, then for a local server with a context of 2,048 tokens:

    python examples/chat.py --base-url http://127.0.0.1:8080/v1 --model smollm2 --limit 2048

Each line of input is one turn. The whole history is resent, so a long chat will overflow.
Each reply is followed by its tokens and cost, and /stats gives those of the whole chat.
"""

import argparse
import os
import sys
import uuid

import openai
from openai.types.chat import ChatCompletionMessageParam

import tokencurve


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--base-url", required=True, help="such as https://api.openai.com/v1")
    parser.add_argument("--model", required=True)
    parser.add_argument("--limit", type=int, help="the context limit, if the model is not known")
    parser.add_argument("--session", default=f"chat-{uuid.uuid4().hex[:8]}")
    args = parser.parse_args()

    limits = {args.model: args.limit} if args.limit else None
    tokencurve.instrument(service="chat-example", context_limits=limits)
    client = openai.OpenAI(base_url=args.base_url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
    history: list[ChatCompletionMessageParam] = [
        {"role": "system", "content": "You are a helpful assistant. Answer in a few sentences."}
    ]

    print(f"Session {args.session}. /stats shows its totals, and Ctrl-D ends it.")
    while True:
        line = input("> ")
        # Entered on each turn, as a web handler would. The totals go on from the turn before.
        with tokencurve.session(args.session, strategy="replay") as usage:
            if line.strip() == "/stats":
                print(f"[calls: {usage.calls}, {describe(usage)}]")
                continue
            history.append({"role": "user", "content": line})
            history.append({"role": "assistant", "content": answer(client, args.model, history)})
            if usage.last:
                print(f"[{describe(usage.last)}]")


def describe(usage: tokencurve.Usage | tokencurve.CallUsage) -> str:
    counts = {
        "input": usage.input_tokens,
        "cached": usage.cache_read_tokens,
        "output": usage.output_tokens,
    }
    known = [f"{kind}: {count:,}" for kind, count in counts.items() if count is not None]
    cost = "unknown" if usage.cost_usd is None else f"${usage.cost_usd:.6f}"
    return ", ".join([*known, f"cost: {cost}"])


def answer(client: openai.OpenAI, model: str, history: list[ChatCompletionMessageParam]) -> str:
    reply = ""
    # A self-hosted server streams its token counts only when asked.
    for chunk in client.chat.completions.create(
        model=model, messages=history, stream=True, stream_options={"include_usage": True}
    ):
        if chunk.choices and (text := chunk.choices[0].delta.content):
            print(text, end="", flush=True)
            reply += text
    print()
    return reply


if __name__ == "__main__":
    try:
        main()
    except (EOFError, KeyboardInterrupt):
        print()
    except openai.APIError as error:
        sys.exit(f"The call failed: {error.message}")
