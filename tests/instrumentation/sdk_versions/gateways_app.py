"""Uses gateways and frameworks that reach a model without the three big SDKs.

Each use runs in a session of its own name, which is also its prompt.
"""

import asyncio
import inspect
import sys

import tokencurve

tokencurve.instrument()
URL = sys.argv[1]
CLAUDE = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
KEY = {"api_key": "unused"}


def weather() -> str:
    """Gives the weather."""
    return "mild"


def said(prompt):
    return [{"role": "user", "content": prompt}]


def litellm_uses():
    import litellm

    litellm.suppress_debug_info = True
    chat_paths = {
        "openai/gpt-5": "/v1",
        "anthropic/claude-haiku-4-5": "",
        "gemini/gemini-3.6-flash": "/v1beta",
        "groq/llama-3.3-70b-versatile": "/openai/v1",
        f"bedrock/{CLAUDE}": "",
        "ollama_chat/llama3": "",
    }
    for stream in (False, True):
        for model, path in chat_paths.items():
            options = {"api_base": URL + path, "stream": stream, **KEY}
            for ask in (litellm.completion, litellm.acompletion):
                name = f"litellm {ask.__name__} {model} {stream=}"
                yield name, lambda p, ask=ask, m=model, o=options: ask(m, said(p), **o)
        for model in ("openai/gpt-5", "anthropic/claude-haiku-4-5"):
            options = {"api_base": URL + chat_paths[model], "stream": stream, **KEY}
            for ask in (litellm.responses, litellm.aresponses):
                name = f"litellm {ask.__name__} {model} {stream=}"
                yield name, lambda p, ask=ask, m=model, o=options: ask(input=p, model=m, **o)
    for ask in (litellm.completion, litellm.acompletion):
        options = {"api_base": URL, "num_retries": 1, **KEY}
        name = f"litellm {ask.__name__} after being refused"
        yield name, lambda p, ask=ask, o=options: ask("anthropic/claude-haiku-4-5", said(p), **o)


async def ask_from_rust():
    import litellm

    options = {"model": "anthropic/claude-haiku-4-5", "max_tokens": 9, "api_base": URL, **KEY}
    assert await litellm.anthropic.messages.acreate(messages=said("<<from Rust>>"), **options)


def langgraph_uses():
    from langchain_aws import ChatBedrockConverse
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatBedrockConverse(model=CLAUDE).bind_tools([weather])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([weather]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    agent = graph.add_conditional_edges("model", tools_condition).compile()
    yield "langgraph", lambda p: agent.invoke({"messages": said(p)})
    yield "langgraph async", lambda p: agent.ainvoke({"messages": said(p)})
    yield (
        "langgraph streamed",
        lambda p: agent.astream({"messages": said(p)}, stream_mode="messages"),
    )


def pydantic_ai_uses():
    from pydantic_ai import Agent
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.models.groq import GroqModel
    from pydantic_ai.models.mistral import MistralModel
    from pydantic_ai.providers.groq import GroqProvider
    from pydantic_ai.providers.mistral import MistralProvider

    async def streamed(agent, prompt):
        async with agent.run_stream(prompt) as result:
            return await result.get_output()

    for name, model in {
        "bedrock": BedrockConverseModel(CLAUDE),
        "groq": GroqModel("m", provider=GroqProvider(base_url=URL, **KEY)),
        "mistral": MistralModel("m", provider=MistralProvider(base_url=URL, **KEY)),
    }.items():
        agent = Agent(model, tools=[weather])
        yield f"pydantic-ai {name}", agent.run
        yield f"pydantic-ai {name} streamed", lambda p, agent=agent: streamed(agent, p)


def llama_index_uses():
    from llama_index.llms.bedrock_converse import BedrockConverse
    from llama_index.llms.ollama import Ollama

    for name, model in {
        "bedrock": BedrockConverse(model=CLAUDE),
        "ollama": Ollama(model="llama3", base_url=URL, context_window=2048),
    }.items():
        for method in ("complete", "acomplete", "stream_complete", "astream_complete"):
            yield f"llama-index {name} {method}", getattr(model, method)


def strands_uses():
    from strands import Agent, tool
    from strands.models import BedrockModel

    def agent(**options):
        model = BedrockModel(model_id=CLAUDE, **options)
        return Agent(model=model, tools=[tool(weather)], callback_handler=None)

    yield "strands", agent()
    yield "strands not streamed", agent(streaming=False)
    yield "strands async", agent().stream_async


def aiobotocore_uses():
    from aiobotocore.session import get_session

    async def ask(prompt, stream):
        request = {"modelId": CLAUDE, "messages": [{"role": "user", "content": [{"text": prompt}]}]}
        async with get_session().create_client("bedrock-runtime") as client:
            if not stream:
                return await client.converse(**request)
            return [event async for event in (await client.converse_stream(**request))["stream"]]

    yield "aiobotocore", lambda p: ask(p, stream=False)
    yield "aiobotocore streamed", lambda p: ask(p, stream=True)


async def consume(result):
    """LiteLLM's streams have both kinds of iterator, of which only one works."""
    is_async = inspect.isawaitable(result) or inspect.isasyncgen(result)
    result = await result if inspect.isawaitable(result) else result
    if is_async and hasattr(result, "__anext__"):
        return [item async for item in result]
    return list(result) if hasattr(result, "__next__") else result


async def main():
    frameworks = (langgraph_uses, pydantic_ai_uses, llama_index_uses, strands_uses)
    for uses in (litellm_uses, *frameworks, aiobotocore_uses):
        for name, use in uses():
            with tokencurve.session(name):
                assert await consume(use(f"<<{name}>>"))
            print(name)
    await ask_from_rust()


asyncio.run(main())
assert tokencurve.flush(60)
