"""Chat messages, as providers and instrumentations spell them, in one plain form."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **dict.fromkeys(("ai", "model", "aimessage", "aimessagechunk", "chatbot"), "assistant"),
    **dict.fromkeys(("human", "humanmessage"), "user"),
    **dict.fromkeys(("developer", "systemmessage"), "system"),
    **dict.fromkeys(("function", "toolmessage"), "tool"),
}
# Members of a request or response that hold its messages, and those that hold its system prompt.
_HOLDERS = ("messages", "contents", "choices", "candidates", "generations", "message", "output", "input")
_SYSTEM = ("system", "instructions", "system_instruction", "systemInstruction")
# A part's `type`, or its only member, in small letters without `_` and `-`.
_CALLS = {"toolcall", "tooluse", "functioncall", "function"}
_RESULTS = {"toolcallresponse", "toolresult", "functionresponse", "functioncalloutput"}
_THOUGHTS = {"reasoning", "thinking", "redactedthinking", "reasoningcontent"}
_TEXTS = {"text", "inputtext", "outputtext"}
_TEXT_MEMBERS = {"type", "text", "content", "annotations", "citations", "cache_control", "providerOptions"}
SCHEMAS = ("parameters", "parameters_json_schema", "input_schema", "inputSchema")
_TOOL_NAME = ("name", "toolName", "tool.name")
_CALL_ID = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")


class ToolResult(NamedTuple):
    call_id: str | None
    tool: str | None
    text: str


@dataclass
class Message:
    role: str
    texts: list[str] = field(default_factory=list)
    calls: list[dict[str, str | None]] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    @property
    def content(self) -> str:
        """All that it holds, as one text."""
        calls = [f"[calls {call['tool']}] {call['arguments'] or ''}".rstrip() for call in self.calls]
        return "\n".join([*self.texts, *calls, *(result.text for result in self.results)])


def as_turns(messages: list[Message]) -> list[dict[str, Any]]:
    """As a record holds them: each tool result is a message of its own, which names its tool."""
    tools = {call["call_id"]: call["tool"] for each in messages for call in each.calls if call["call_id"]}
    plain = dict.fromkeys(("role", "content", "tool_calls", "tool_call_id", "name"))
    turns: list[dict[str, Any]] = []
    for message in messages:
        calls = [
            {"id": call["call_id"], "name": call["tool"], "arguments": call["arguments"]}
            for call in message.calls
        ]
        results = [
            plain | {"role": "tool", "content": text, "tool_call_id": id, "name": tool or tools.get(id or "")}
            for id, tool, text in message.results
        ]
        role = "assistant" if calls else message.role
        said = [plain | {"role": role, "content": message.text, "tool_calls": calls or None}]
        turns += said + results if calls else results + said if message.texts or not results else results
    return turns


def parsed(text: str | None) -> Any:
    """A JSON object or array; any other text stays text."""
    if text and text.lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(text, strict=False)
        except (ValueError, RecursionError):
            pass
    return text


def as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def first_of(members: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((members[name] for name in names if members.get(name) not in (None, "")), None)


def messages_in(text: str | None, role: str) -> list[Message]:
    """The messages of a request or response, or none if it is something else. `role` is for bare parts."""
    value = parsed(text)
    try:
        if _are_parts(value) and not any("role" in part for part in value):
            return [_message({"role": role, "content": value})]
        return _messages(value)
    except RecursionError:
        return []


def plain_text(text: str) -> str:
    """The words of a text that may be a JSON list of parts."""
    return _message({"role": "system", "content": text}).content


def _messages(value: Any) -> list[Message]:
    if isinstance(value, list):
        if len(value) == 2 and value[0] in ("user", "human", "system", "ai") and isinstance(value[1], str):
            return [Message(ROLES[value[0]], [value[1]])]  # LangChain's pair of role and text
        found = [_messages(parsed(item) if isinstance(item, str) else item) for item in value]
        told = all(each or _is_aside(item) for each, item in zip(found, value, strict=True))
        return [message for each in found for message in each] if told else []
    if not isinstance(value, dict) or offered_tool(value):
        return []
    if "lc" in value and isinstance(value.get("kwargs"), dict) and isinstance(value.get("id"), list):
        value = {"role": "".join(map(str, value["id"][-1:]))} | value["kwargs"]
    elif isinstance(value.get("data"), dict) and str(value.get("type")) in ROLES:
        value = {"role": value["type"]} | value["data"]
    if _is_message(value):
        return [_message(value)]
    if (kind := _kind(value)[0]) in _CALLS | _RESULTS:
        return [_message({"role": "assistant" if kind in _CALLS else "tool", "content": [value]})]
    return _in_envelope(value)


def _is_aside(item: Any) -> bool:
    """Responses API items such as thoughts and `web_search_call` are no messages, but spoil no list."""
    kind = _kind(item)[0]
    return kind in _THOUGHTS or kind.endswith("call") or offered_tool(item) is not None


def offered_tool(item: Any) -> dict[str, Any] | None:
    """Langfuse's LangChain callback lists each tool's definition after the prompt, as a tool's message."""
    if not isinstance(item, dict) or item.keys() != {"role", "content"} or item["role"] != "tool":
        return None
    tool = item["content"]
    tool = tool.get("function", tool) if isinstance(tool, dict) else None
    return tool if isinstance(tool, dict) and "name" in tool and tool.keys() & set(SCHEMAS) else None


def _is_message(value: dict[str, Any]) -> bool:
    bodies = value.keys() & {"content", "contents", "parts", "tool_calls", "finish_reason"}
    role = str(value.get("role") or value.get("type")).lower()
    return role in ROLES and (bool(bodies) or value.keys() == {"role"})


def _in_envelope(value: dict[str, Any]) -> list[Message]:
    found = next((found for name in (*_HOLDERS, "content") if (found := _messages(value.get(name)))), [])
    prompt = first_of(value, ("prompt", "input", "contents") if "model" in value else ("prompt",))
    if not found and isinstance(prompt, str) and ("model" in value or value.keys() <= {"prompt", "system"}):
        found = [Message("user", [prompt])]
    config = value.get("config")
    system = first_of(value | (config if isinstance(config, dict) else {}), _SYSTEM)
    if found and system:
        content = system.get("parts", system) if isinstance(system, dict) else system
        return [_message({"role": "system", "content": content}), *found]
    return found


def _message(value: dict[str, Any]) -> Message:
    message = Message(ROLES.get(str(value.get("role") or value.get("type")).lower(), "user"))
    content = first_of(value, ("parts", "contents", "content", "refusal"))
    if isinstance(content, str) and _are_parts(inner := parsed(content)):
        content = inner
    for part in content if isinstance(content, list) else [content]:
        _add_part(message, part)
    extra = value.get("additional_kwargs")
    members = (extra if isinstance(extra, dict) else {}) | {
        name: each for name, each in value.items() if each
    }
    listed = members.get("tool_calls") or [members.get("function_call")]
    # LangChain lists the calls that the content holds too.
    if isinstance(listed, list) and not message.calls:
        message.calls = [_call(call) for call in listed if isinstance(call, dict)]
    if message.role == "tool" and not message.results:
        message.results, message.texts = [_result(value, message.text)], []
    if message.results and not message.texts:
        message.role = "tool"
    return message


def _are_parts(value: Any) -> bool:
    """Whether a JSON list is a message's parts, and not data that happens to have a `type` or a `text`."""
    if not isinstance(value, list) or not all(isinstance(part, dict) for part in value):
        return False
    kinds = [_kind(part)[0] for part in value]
    if any(kind in _TEXTS and part.keys() - _TEXT_MEMBERS for kind, part in zip(kinds, value, strict=True)):
        return False
    return not _TEXTS.isdisjoint(kinds) or not (_CALLS | _RESULTS).isdisjoint(kinds)


def _kind(part: Any) -> tuple[str, dict[str, Any]]:
    """What a part is, and the object that holds its members."""
    if not isinstance(part, dict):
        return "", {}
    if part.get("thought") is True:
        return "thinking", part
    if isinstance(part.get("type"), str):
        return _folded(part["type"]), part
    if "toolName" in part or "tool.name" in part:
        return "toolcall", part
    for name, inner in part.items():
        if isinstance(inner, dict) and _folded(name) in _CALLS | _RESULTS | _THOUGHTS:
            return _folded(name), inner
    filled = [name for name, inner in part.items() if inner is not None and "signature" not in name.lower()]
    return "text" if filled == ["text"] else "", part


def _folded(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _add_part(message: Message, part: Any) -> None:
    kind, members = _kind(part)
    if kind in _CALLS:
        message.calls.append(_call(members))
    elif kind in _RESULTS:
        message.results.append(
            _result(members, first_of(members, ("result", "response", "output", "content")))
        )
    elif kind not in _THOUGHTS and (
        text := as_text(first_of(members, ("text", "content")) if kind in _TEXTS else part)
    ):
        message.texts.append(text)


def _result(members: dict[str, Any], value: Any) -> ToolResult:
    if isinstance(value, dict) and value.keys() == {"type", "value"}:  # the AI SDK's wrapper
        value = value["value"]
    if isinstance(value, list) and _are_parts(value) and all(_kind(part)[0] in _TEXTS for part in value):
        value = _message({"content": value}).text
    call_id, tool = (as_text(first_of(members, names)) for names in (_CALL_ID, _TOOL_NAME))
    return ToolResult(call_id, tool, as_text(value) or "")


def _call(members: dict[str, Any]) -> dict[str, str | None]:
    if isinstance(members.get("function"), dict):
        members = members | members["function"]
    return {
        "tool": as_text(first_of(members, _TOOL_NAME)),
        "call_id": as_text(first_of(members, _CALL_ID)),
        "arguments": as_text(first_of(members, ("arguments", "args", "input", "tool.args"))),
    }
