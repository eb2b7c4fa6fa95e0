"""Sends tasks through a folder, and serves them as a worker. A call's model names its task."""

import os

import openai
from celery import Celery

import tokencurve

tokencurve.instrument()
FOLDER, URL, SAID = (os.environ[name] for name in ("QUEUE_FOLDER", "MODEL_URL", "SAID"))
app = Celery("celery_app", broker="filesystem://")
app.conf.broker_transport_options = {
    "polling_interval": 0.05,
    **dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), FOLDER),
}


@app.task(name="ask")
def ask(model, then=None):
    client = openai.OpenAI(base_url=URL, api_key="unused")
    messages = [{"role": "user", "content": SAID}]
    list(client.chat.completions.create(model=model, messages=messages, stream=True))
    if then:
        ask.delay(then)


if __name__ == "__main__":
    with tokencurve.session("chat-1", strategy="replay", user="u7"):
        ask.delay("first", then="sent-by-task")
        ask.delay("failing")
    with tokencurve.tags(feature="title"):
        ask.delay("tagged")
    ask.delay("outside")
