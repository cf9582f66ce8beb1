"""Chat messages, as providers and instrumentations spell them, in one plain form."""

import json
from dataclasses import dataclass, field
from typing import Any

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
_CALL_ID = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")


@dataclass
class Message:
    role: str
    texts: list[str] = field(default_factory=list)
    calls: list[dict[str, str | None]] = field(default_factory=list)
    results: list[tuple[str | None, str]] = field(default_factory=list)
    """Each tool result, after the id of its call."""

    @property
    def content(self) -> str:
        calls = [f"[calls {call['tool']}] {call['arguments'] or ''}".rstrip() for call in self.calls]
        text = "\n".join([*self.texts, *calls, *(result for _, result in self.results)])
        # JSON can spell half of a surrogate pair, which no file can hold.
        return text.encode(errors="replace").decode()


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
        found = [_messages(parsed(item) if isinstance(item, str) else item) for item in value]
        # Responses API items that are thoughts carry no message, and do not spoil the list.
        told = all(each or _kind(item)[0] in _THOUGHTS for each, item in zip(found, value, strict=True))
        return [message for each in found for message in each] if told else []
    if not isinstance(value, dict):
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


def _is_message(value: dict[str, Any]) -> bool:
    bodies = value.keys() & {"content", "contents", "parts", "tool_calls", "finish_reason"}
    role = str(value.get("role") or value.get("type")).lower()
    return role in ROLES and (bool(bodies) or value.keys() == {"role"})


def _in_envelope(value: dict[str, Any]) -> list[Message]:
    found = next((found for name in (*_HOLDERS, "content") if (found := _messages(value.get(name)))), [])
    if not found and value.keys() <= {"prompt", "system"} and isinstance(value.get("prompt"), str):
        found = [Message("user", [value["prompt"]])]
    config = value.get("config")
    system = first_of(value | (config if isinstance(config, dict) else {}), _SYSTEM)
    if found and system:
        content = system.get("parts", system) if isinstance(system, dict) else system
        return [_message({"role": "system", "content": content}), *found]
    return found


def _message(value: dict[str, Any]) -> Message:
    message = Message(ROLES.get(str(value.get("role") or value.get("type")).lower(), "user"))
    content = first_of(value, ("parts", "contents", "content"))
    if isinstance(content, str) and _are_parts(inner := parsed(content)):
        content = inner
    for part in content if isinstance(content, list) else [content]:
        _add_part(message, part)
    calls = value.get("tool_calls")
    message.calls += (
        [_call(call) for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
    )
    if message.role == "tool" and not message.results:
        message.results, message.texts = [(as_text(first_of(value, _CALL_ID)), "\n".join(message.texts))], []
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
    if "toolName" in part:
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
        result = as_text(first_of(members, ("result", "response", "output", "content")))
        message.results.append((as_text(first_of(members, _CALL_ID)), result or ""))
    elif kind not in _THOUGHTS and (
        text := as_text(first_of(members, ("text", "content")) if kind in _TEXTS else part)
    ):
        message.texts.append(text)


def _call(members: dict[str, Any]) -> dict[str, str | None]:
    if isinstance(members.get("function"), dict):
        members = members | members["function"]
    return {
        "tool": as_text(first_of(members, ("name", "toolName"))),
        "call_id": as_text(first_of(members, _CALL_ID)),
        "arguments": as_text(first_of(members, ("arguments", "args", "input"))),
    }
