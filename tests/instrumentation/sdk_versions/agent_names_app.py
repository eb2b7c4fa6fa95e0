"""Runs agents under their frameworks' own names. Each use names its model after itself."""

import asyncio
import logging
import sys
from contextlib import suppress

import httpx2
import openai

import tokencurve

logging.basicConfig()
logging.getLogger("tokencurve").setLevel(logging.DEBUG)
tokencurve.instrument()
URL, SAID = sys.argv[1:]
CLIENT = {"base_url": URL, "api_key": "unused"}


def ask(model):
    openai.OpenAI(**CLIENT).chat.completions.create(model=model, messages=[])


async def read(chunks):
    return [chunk async for chunk in chunks]


def pydantic_agent(model, name, **options):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return Agent(OpenAIChatModel(model, provider=OpenAIProvider(**CLIENT)), name=name, **options)


def langgraph():
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import END, START, MessagesState, StateGraph

    def look_up(text: str) -> str:
        """Looks something up."""
        ask("in-tool")
        return text

    def agent(model, *tools):
        chat = ChatOpenAI(model=model, **CLIENT)
        return create_agent(chat, tools, name="support", checkpointer=InMemorySaver())

    def graph(**nodes):
        builder = StateGraph(MessagesState)
        for name, action in nodes.items():
            builder.add_node(name, action).add_edge(START, name)
        return builder.compile()

    def thread(thread_id):
        return {"configurable": {"thread_id": thread_id}}

    async def at_once():
        await asyncio.gather(*(agent(f"task-{n}").ainvoke(said, thread(n)) for n in (0, 1)))
        await read(agent("async-stream").astream(said, thread("t3"), stream_mode="messages"))

    def node(_):
        pydantic_agent("nested", "inner").run_sync(SAID)
        tokencurve.outcome(resolved=1)

    said = {"messages": [SAID]}
    agent("tools", look_up).invoke(said, thread("t1"))
    list(agent("stream").stream(said, thread("t2"), stream_mode="messages"))
    asyncio.run(at_once())
    with tokencurve.session("mine"):
        agent("in-session").invoke(said, thread("t4"))
    graph(node=node).invoke(said, thread("t5"))
    routed = StateGraph(MessagesState).add_conditional_edges(START, lambda _: ask("router") or END)
    routed.compile().invoke(said, thread("t7"))
    unnamed = create_agent(ChatOpenAI(model="unnamed", **CLIENT))
    unnamed.invoke(said, thread("t7"))
    team = graph(planner=lambda _: ask("in-node"), writer=graph(draft=lambda _: ask("in-subgraph")))
    team.invoke(said, thread("t8"))
    graph(researcher=unnamed, second=agent("named-node")).invoke(said, thread("t9"))
    with suppress(openai.BadRequestError):
        agent("failing").invoke(said, thread("t6"))


def pydantic_ai():
    from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart

    def look_up(text: str) -> str:
        ask("in-tool")
        return text

    async def stream():
        agent = pydantic_agent("stream", "support")
        async with agent.run_stream(SAID, conversation_id="c2") as result:
            await result.get_output()
        agent = pydantic_agent("events", "support")
        async with agent.run_stream_events(SAID, conversation_id="c3") as events:
            await read(events)

    first = pydantic_agent("tools", "support", tools=[look_up]).run_sync(SAID, conversation_id="c1")
    pydantic_agent("continued", "billing").run_sync(SAID, message_history=first.all_messages())
    by_hand = [ModelRequest.user_text_prompt(SAID), ModelResponse([TextPart(SAID)])]
    pydantic_agent("rebuilt", "support").run_sync(SAID, message_history=by_hand)
    agent = pydantic_agent("rebuilt-named", "support")
    agent.run_sync(SAID, message_history=by_hand, conversation_id="c4")
    print(pydantic_agent("generated", "support").run_sync(SAID).conversation_id)
    with tokencurve.session("mine"):
        pydantic_agent("in-session", "support").run_sync(SAID, conversation_id="c5")
    with suppress(Exception):
        pydantic_agent("failing", "support").run_sync(SAID, conversation_id="c6")
    asyncio.run(stream())


def agents_sdk(*, traced=False):
    import agents
    from agents import Runner, SQLiteSession

    agents.set_trace_processors([])  # so that nothing is uploaded
    agents.set_tracing_disabled(not traced)

    def agent(model, name="support", **options):
        chat = agents.OpenAIChatCompletionsModel(model, openai.AsyncOpenAI(**CLIENT))
        return agents.Agent(name=name, model=chat, **options)

    def session_kept_by_openai():
        reply = {"id": "conv_1", "data": [], "has_more": False}
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply))
        client = openai.AsyncOpenAI(**CLIENT, http_client=httpx2.AsyncClient(transport=transport))
        return agents.OpenAIConversationsSession(openai_client=client)

    async def run():
        triage = agent("triage", "triage", handoffs=[agent("handed-off")])
        await Runner.run(triage, SAID, session=SQLiteSession("s1"))
        tool = agent("as-tool", "expert").as_tool("look_up", "Looks something up.")
        await Runner.run(agent("tools", tools=[tool]), SAID, session=SQLiteSession("s2"))
        streamed = Runner.run_streamed(agent("stream"), SAID, session=SQLiteSession("s3"))
        ask("beside-stream")
        await read(streamed.stream_events())
        await Runner.run(agent("hosted"), SAID, session=session_kept_by_openai())
        with agents.trace("workflow", group_id="g2"):
            await Runner.run(agent("in-trace"), SAID)
        await Runner.run(agent("unnamed"), SAID)
        with tokencurve.session("mine"):
            await Runner.run(agent("in-session"), SAID, session=SQLiteSession("s4"))
        with suppress(openai.BadRequestError):
            await Runner.run(agent("failing"), SAID, session=SQLiteSession("s5"))
        ask("after-failure")

    Runner.run_sync(agent("sync"), SAID, run_config=agents.RunConfig(group_id="g1"))
    asyncio.run(run())


def traced_agents_sdk():
    agents_sdk(traced=True)


for use in (langgraph, pydantic_ai, agents_sdk, traced_agents_sdk):
    tokencurve.instrument(service=use.__name__)
    use()
    ask("outside")

patched = vars(sys.modules["agents"].Runner)["run"]
tokencurve.uninstrument()
assert vars(sys.modules["agents"].Runner)["run"].__func__ is patched.__func__.__wrapped__
