"""Usage: tour.py MODEL

Streams a reply, asks for JSON, answers a tool call, and sends several requests at once.
"""

import asyncio
import sys

import sluice

TEMPERATURES = {"Paris": "18 C", "Rome": "24 C"}
CITY = {
    "type": "object",
    "properties": {"city": {"enum": list(TEMPERATURES)}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {
    "type": "function",
    "function": {"name": "weather", "description": "Gives the weather.", "parameters": CITY, "strict": True},
}


def ask_with_a_tool(model: sluice.Model) -> None:
    messages: list[sluice.Message] = [{"role": "user", "content": "How warm is it in Rome?"}]
    reply = model.chat(
        messages, tools=[WEATHER], tool_choice="required", parallel_tool_calls=False, reasoning_effort="none"
    )
    messages.append(reply.message)
    for call in reply.tool_calls:
        print(f"Call: {call.name} {call.arguments}")
        messages.append(call.result(TEMPERATURES[call.arguments["city"]]))
    reply = model.chat(messages, tools=[WEATHER], tool_choice="none", max_tokens=32, reasoning_effort="none")
    print("Answer:", reply.text)


async def ask_at_once(model: sluice.Model, questions: list[str]) -> None:
    replies = await asyncio.gather(
        *(model.achat(question, max_tokens=32, reasoning_effort="none") for question in questions)
    )
    for question, reply in zip(questions, replies, strict=True):
        print(question, reply.text)


def main(name: str) -> None:
    with sluice.Model(name) as model:
        for delta in model.stream("What is rain?", max_tokens=32, reasoning_effort="none"):
            print(delta.text, end="", flush=True)
        print()
        reply = model.chat("What is the capital of France?", schema=CITY, reasoning_effort="none")
        print("JSON:", reply.json())
        ask_with_a_tool(model)
        asyncio.run(ask_at_once(model, ["What is snow?", "What is fog?"]))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
