"""OpenAI's and Anthropic's own Python clients."""

import json
from typing import Literal

import anthropic
import openai
import pydantic
from rig import CALLS, HELLO, WRITE_SCHEMA, WRITE_TOOL, ServerCase

from formats import FORMATS, FUNCTION_TAGS

KEY = "open"
TOO_LONG = [{"role": "user", "content": "x" * 5000}]


class Verdict(pydantic.BaseModel):
    guilty: bool
    years: int = pydantic.Field(ge=3, le=12)
    court: Literal["high", "low"] | None


class ClientCase(ServerCase):
    def connect(self, kind, url, key=KEY):
        client = kind(base_url=url, api_key=key, max_retries=0)
        self.addCleanup(client.close)
        return client

    def each_format(self):
        for wire_format in FORMATS:
            server = self.scripted(wire_format, KEY)
            server.script(wire_format.reply("On it.", CALLS, "Hm."), wire_format.reply("Written.", (), "Ok."))
            yield wire_format, server


class OpenAi(ClientCase):
    def client(self, server, key=KEY):
        return self.connect(openai.OpenAI, server.url + "/v1", key)

    def test_a_streamed_chat_calls_tools_and_goes_on(self):
        for wire_format, server in self.each_format():
            chat = self.client(server).chat.completions
            with chat.stream(
                model="any", messages=HELLO, tools=[WRITE_TOOL], stream_options={"include_usage": True}
            ) as stream:
                first = stream.get_final_completion()
            message = first.choices[0].message
            self.assertEqual(
                [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls],
                CALLS,
            )
            self.assertEqual((message.content, first.choices[0].finish_reason), ("On it.", "tool_calls"))
            self.assertEqual(
                getattr(message, "reasoning_content", None), "Hm." if wire_format.reasons else None
            )
            results = [
                {"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls
            ]
            second = chat.create(model="any", messages=[*HELLO, message, *results], tools=[WRITE_TOOL])
            self.assertEqual(second.choices[0].message.content, "Written.")
            self.assertGreaterEqual(
                second.usage.prompt_tokens_details.cached_tokens, first.usage.prompt_tokens - 1
            )

    def test_a_streamed_response_calls_tools_and_goes_on(self):
        tools = [{"type": "function", **WRITE_TOOL["function"]}]
        for wire_format, server in self.each_format():
            responses = self.client(server).responses
            with responses.stream(model="any", input=HELLO, tools=tools) as stream:
                fragments = [
                    event.delta for event in stream if event.type == "response.function_call_arguments.delta"
                ]
                first = stream.get_final_response()
            calls = [item for item in first.output if item.type == "function_call"]
            self.assertEqual([(call.name, json.loads(call.arguments)) for call in calls], CALLS)
            self.assertEqual("".join(fragments), "".join(call.arguments for call in calls))
            self.assertEqual(
                (first.output_text, first.output[0].type == "reasoning"), ("On it.", wire_format.reasons)
            )
            results = [
                {"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in calls
            ]
            second = responses.create(model="any", input=[*HELLO, *first.output, *results], tools=tools)
            self.assertEqual((second.output_text, second.status), ("Written.", "completed"))
            prompt = server.prompt()
            server.script(wire_format.reply("Again."))
            responses.create(model="any", input=results, previous_response_id=first.id, tools=tools)
            self.assertEqual(server.prompt(), prompt)

    def test_a_random_model_fills_in_a_class(self):
        client = self.client(self.serve())
        chat = client.chat.completions.parse(
            model="any", messages=HELLO, response_format=Verdict, temperature=1, n=3, seed=1
        )
        response = client.responses.parse(model="any", input="Judge.", text_format=Verdict)
        for verdict in (*(choice.message.parsed for choice in chat.choices), response.output_parsed):
            self.assertIn(verdict.years, range(3, 13))

    def test_completions_logprobs_and_models(self):
        client = self.client(self.serve())
        settings = {"model": "any", "max_tokens": 9, "extra_body": {"ignore_eos": True}}
        whole = client.completions.create(prompt="a", logprobs=2, **settings).choices[0]
        chunks = client.completions.create(prompt="a", stream=True, **settings)
        self.assertEqual(
            ("".join(chunk.choices[0].text for chunk in chunks), len(whole.logprobs.tokens)), (whole.text, 9)
        )
        chunks = client.chat.completions.create(
            messages=HELLO, logprobs=True, top_logprobs=2, stream=True, **settings
        )
        scores = [
            score
            for chunk in chunks
            if chunk.choices[0].logprobs
            for score in chunk.choices[0].logprobs.content
        ]
        self.assertEqual(
            [score.top_logprobs[0].logprob for score in scores], [score.logprob for score in scores]
        )
        self.assertEqual((len(scores), [model.id for model in client.models.list()]), (9, ["tiny"]))

    def test_errors(self):
        server = self.scripted(FUNCTION_TAGS, KEY)
        with self.assertRaises(openai.AuthenticationError):
            self.client(server, "wrong").models.list()
        chat = self.client(server).chat.completions
        with self.assertRaises(openai.BadRequestError) as caught:
            chat.create(model="any", messages=TOO_LONG, stream=True)
        self.assertEqual(caught.exception.code, "context_length_exceeded")
        server.script("Hm.</think>not JSON")
        with self.assertRaisesRegex(openai.APIError, "rules out"):
            list(
                chat.create(model="any", messages=HELLO, stream=True, response_format={"type": "json_object"})
            )


class Anthropic(ClientCase):
    def client(self, server, key=KEY):
        return self.connect(anthropic.Anthropic, server.url, key)

    def test_a_streamed_message_calls_tools_and_goes_on(self):
        settings = {
            "model": "any",
            "tools": [{"name": "write", "input_schema": WRITE_SCHEMA}],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
        }
        for wire_format, server in self.each_format():
            messages = self.client(server).messages
            with messages.stream(messages=HELLO, max_tokens=2000, **settings) as stream:
                first = stream.get_final_message()
            *thinking, text, one, two = first.content
            self.assertEqual([block.thinking for block in thinking], ["Hm."] if wire_format.reasons else [])
            self.assertEqual(
                (text.text, [(one.name, one.input), (two.name, two.input)], first.stop_reason),
                ("On it.", CALLS, "tool_use"),
            )
            results = [
                {"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in (one, two)
            ]
            history = [
                *HELLO,
                {"role": "assistant", "content": first.content},
                {"role": "user", "content": results},
            ]
            with messages.stream(messages=history, max_tokens=2000, **settings) as stream:
                second = stream.get_final_message()
            self.assertEqual((second.content[-1].text, second.stop_reason), ("Written.", "end_turn"))
            self.assertGreaterEqual(second.usage.cache_read_input_tokens, first.usage.input_tokens - 1)
            counted = messages.count_tokens(messages=history, **settings).input_tokens
            self.assertEqual(counted, second.usage.input_tokens + second.usage.cache_read_input_tokens)

    def test_a_random_model_can_be_made_to_call(self):
        client = self.client(self.serve(wire_format=FUNCTION_TAGS))
        tools = [{"name": "judge", "input_schema": Verdict.model_json_schema()}]
        message = client.messages.create(
            model="any",
            messages=HELLO,
            max_tokens=500,
            tools=tools,
            tool_choice={"type": "tool", "name": "judge"},
        )
        (call,) = message.content
        self.assertIn(Verdict.model_validate(call.input, strict=True).years, range(3, 13))
        self.assertEqual([model.id for model in client.models.list()], ["tiny"])

    def test_errors(self):
        server = self.scripted(FUNCTION_TAGS, KEY)
        settings = {"model": "any", "max_tokens": 100, "stream": True}
        with self.assertRaises(anthropic.AuthenticationError):
            self.client(server, "wrong").messages.create(messages=HELLO, **settings)
        messages = self.client(server).messages
        with self.assertRaisesRegex(
            anthropic.BadRequestError, r"prompt is too long: \d+ tokens > 4096 maximum"
        ):
            messages.create(messages=TOO_LONG, **settings)
        server.script("No call.")
        with self.assertRaisesRegex(anthropic.APIStatusError, "rules out"):
            list(
                messages.create(
                    messages=HELLO,
                    tools=[{"name": "a", "input_schema": {}}],
                    tool_choice={"type": "any"},
                    **settings,
                )
            )
