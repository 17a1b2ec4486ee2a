"""Tiny random models that speak each wire format, and replies as such models would write them."""

import json
import shutil
from pathlib import Path

MODELS = Path(__file__).resolve().parent.parent / "data" / "models"
TEMPLATES = MODELS.parent / "text"

HERMES_CALL = """{{ '\\n' if m.content or not loop.first }}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ a if a is string else a | tojson }}}
</tool_call>"""

TAGGED_CALL = """{{ '' if loop.first and not m.content else '\\n\\n' if loop.first else '\\n' }}<tool_call>
<function={{ c.function.name }}>
{% for key, value in a | items %}<parameter={{ key }}>
{{ value | tojson if value is iterable and value is not string else value }}
</parameter>
{% endfor %}</function>
</tool_call>"""

# As Qwen3.5's, the reasoning one refuses late system messages, and drops the reasoning of past turns.
CHAT_ML = """{% set seen = namespace(user=0) %}
{% for m in messages if m.role == 'user' %}{% set seen.user = loop.index %}{% endfor %}
{% if tools %}<|im_start|>tools
{{ tools | tojson }}<|im_end|>{% endif %}
{% for m in messages %}
{% if REASONS and m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}
{% if m.role == 'user' %}{% set seen.user = seen.user - 1 %}{% endif %}
<|im_start|>{{ m.role }}
{% if REASONS and m.role == 'assistant' and seen.user == 0 %}<think>
{{ m.reasoning_content }}
</think>

{% endif %}
{{ m.content }}{% for c in m.tool_calls %}
{% set a = c.function.arguments %}CALL{% endfor %}<|im_end|>{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% if REASONS %}<think>
{% if enable_thinking is false %}{{ '\\n' }}</think>

{% endif %}{% endif %}{% endif %}"""


def spaced(value):
    return json.dumps(value, ensure_ascii=False)


class Format:
    markers = ()
    end = "<|im_end|>"
    template = None
    reasons = False
    base = "kimi"

    def write_model(self, folder, context):
        """Bytes that UTF-8 never uses give their ids to the markers."""
        shutil.copytree(MODELS / self.base, folder)
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        start, end, *others = tokenizer["added_tokens"]
        end["content"] = self.end
        for byte, marker in zip(range(0xF5 + len(others), 0x100), self.markers, strict=False):
            tokenizer["added_tokens"].append(
                {**start, "id": tokenizer["model"]["vocab"].pop(chr(byte)), "content": marker}
            )
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        settings = {"eos_token": end["content"], "chat_template": self.template}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        config = json.loads((folder / "config.json").read_text())
        config.get("text_config", config)[
            "model_max_length" if self.base == "kimi" else "max_position_embeddings"
        ] = context
        (folder / "config.json").write_text(json.dumps(config))


class Hermes(Format):
    markers = ("<tool_call>", "</tool_call>")
    template = CHAT_ML.replace("REASONS", "false").replace("CALL", HERMES_CALL)

    def reply(self, text="", calls=(), reasoning=None, first=0):
        written = [
            f'<tool_call>\n{{"name": "{name}", "arguments": {spaced(given)}}}\n</tool_call>'
            for name, given in calls
        ]
        return "\n".join(filter(None, [text, *written]))


class FunctionTags(Format):
    markers = ("<tool_call>", "</tool_call>", "<think>", "</think>")
    template = CHAT_ML.replace("REASONS", "true").replace("CALL", TAGGED_CALL)
    reasons = True

    def reply(self, text="", calls=(), reasoning=None, first=0):
        def parameter(key, value):
            body = spaced(value) if isinstance(value, dict | list) else value
            return f"<parameter={key}>\n{body}\n</parameter>\n"

        written = [
            f"<tool_call>\n<function={name}>\n"
            + "".join(map(parameter, given, given.values()))
            + "</function>\n</tool_call>"
            for name, given in calls
        ]
        opening = "" if reasoning is None else f"{reasoning}\n</think>\n\n"
        return opening + "\n\n".join(filter(None, [text, "\n".join(written)]))


class KimiSections(Format):
    markers = (
        *("<|im_system|>", "<|im_user|>", "<|im_assistant|>", "<|im_middle|>"),
        *("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
        *("<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tool_call_end|>"),
    )

    def reply(self, text="", calls=(), reasoning=None, first=0):
        written = "".join(
            f"<|tool_call_begin|>functions.{name}:{index}"
            f"<|tool_call_argument_begin|>{spaced(given)}<|tool_call_end|>"
            for index, (name, given) in enumerate(calls, first)
        )
        return text + (written and f"<|tool_calls_section_begin|>{written}<|tool_calls_section_end|>")


class KimiElements(Format):
    markers = ("<|open|>", "<|close|>", "<|sep|>")
    end = "<|end_of_msg|>"
    reasons = True

    def reply(self, text="", calls=(), reasoning=None, first=0):
        def element(tag, attributes, body):
            return f"<|open|>{tag}{attributes}<|sep|>{body}<|close|>{tag}<|sep|>"

        def argument(key, value):
            names = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
            body = value if isinstance(value, str) else spaced(value)
            return element("argument", f' key="{key}" type="{names.get(type(value), "number")}"', body)

        written = "".join(
            element("call", f' tool="{name}" index="{index}"', "".join(map(argument, given, given.values())))
            for index, (name, given) in enumerate(calls, 1)
        )
        opening = "" if reasoning is None else f"{reasoning}<|close|>think<|sep|><|open|>response<|sep|>"
        tools = written and element("tools", "", written)
        return f"{opening}{text}<|close|>response<|sep|>{tools}<|close|>message<|sep|>"


class KeyValueTags(Format):
    markers = (
        *("<tool_call>", "</tool_call>", "<think>", "</think>", "<|assistant|>", "<|observation|>"),
        *("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
    )
    end = "<|user|>"
    template = (TEMPLATES / "glm.jinja").read_text()
    reasons = True

    def reply(self, text="", calls=(), reasoning=None, first=0):
        def argument(key, value):
            body = value if isinstance(value, str) else spaced(value)
            return f"<arg_key>{key}</arg_key><arg_value>{body}</arg_value>"

        written = "".join(
            f"<tool_call>{name}{''.join(map(argument, given, given.values()))}</tool_call>"
            for name, given in calls
        )
        return ("" if reasoning is None else f"{reasoning}</think>") + text + written


class Channels(Format):
    markers = (
        *("<|message_system|>", "<|message_user|>", "<|message_tool|>", "<|message_model|>"),
        *("<|content_thinking|>", "<|content_text|>", "<|content_invoke_tool_json|>", "<|end_message|>"),
    )
    end = "<|content_model_end_sampling|>"
    template = (TEMPLATES / "inkling.jinja").read_text()
    reasons = True

    def reply(self, text="", calls=(), reasoning=None, first=0):
        def message(channel, body, name=""):
            return f"<|message_model|>{name}<|content_{channel}|>{body}<|end_message|>" if body else ""

        def call(name, given):
            whole = json.dumps({"name": name, "args": given}, ensure_ascii=False, separators=(",", ":"))
            return message("invoke_tool_json", whole, name)

        return message("thinking", reasoning) + message("text", text) + "".join(call(*each) for each in calls)


class WithVision(FunctionTags):
    base = "vision/qwen3.5"


class FillsIn(Hermes):
    markers = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>")


FILLS_IN = FillsIn()
WITH_VISION = WithVision()
FORMATS = (Hermes(), FunctionTags(), KimiSections(), KimiElements(), KeyValueTags(), Channels())
HERMES, FUNCTION_TAGS, KIMI_SECTIONS, KIMI_ELEMENTS, KEY_VALUE_TAGS, CHANNELS = FORMATS
