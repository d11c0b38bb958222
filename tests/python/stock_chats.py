"""Conversations for models' own chat templates.

Each text holds a word that names its place: `Say3` is the text of message 3, `Idea3` its reasoning, and `Call3` and
`Value3` the name and an argument of its call. Messages of other roles hold `Given3`.
"""

import json
import re

WORD = re.compile(r"(Say|Idea|Call|Value|Given)(\d+)")
SYSTEM = {"role": "system", "content": "Given# rules."}
USER = {"role": "user", "content": "Given# asks?"}
RESULT = {"role": "tool", "content": "Given# found"}
ANSWER = {"role": "assistant", "content": "Say# it."}
# Templates read the reasoning from one key or the other.
REASONING = {"reasoning_content": "Idea# first", "thinking": "Idea# first"}
REASONED = ANSWER | REASONING
INLINE = ANSWER | {"content": "<think>\nIdea# first\n</think>\n\nSay# it."}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "lookup",
            "description": "Finds a <place> in °C",
            "parameters": {
                "type": "object",
                "properties": {
                    "place": {"type": "string", "description": "Where", "enum": ["a", "b"]},
                    "days": {"type": "array", "description": "When", "items": {"type": "integer"}},
                },
                "required": ["place"],
            },
        },
    }
]


def calling(content="", count=1, place="Value#"):
    arguments = {"place": place, "days": [1, 2.5], "exact": True, "unit": None}
    functions = [{"name": f"Call#{letter}", "arguments": arguments} for letter in "ab"[:count]]
    calls = [{"type": "function", "id": f"id00000#{each['name'][-1]}", "function": each} for each in functions]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def numbered(*messages):
    """The messages with their index for each `#`, and each result tied to its call."""
    messages = [json.loads(json.dumps(each).replace("#", str(index))) for index, each in enumerate(messages)]
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            call = waiting.pop(0)
            message.update(tool_call_id=call["id"], name="lookup")
        else:
            waiting = list(message.get("tool_calls", []))
    return messages


def with_parts(messages):
    return [
        each | {"content": [{"type": "text", "text": each["content"]}]} if isinstance(each["content"], str) else each
        for each in messages
    ]


def with_json_arguments(messages):
    messages = json.loads(json.dumps(messages))
    for call in (call for message in messages for call in message.get("tool_calls", [])):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return messages


CONVERSATIONS = {
    "one turn": numbered(SYSTEM, USER, ANSWER),
    "three turns": numbered(SYSTEM, USER, ANSWER, USER, ANSWER, USER, ANSWER),
    "last question": numbered(USER, ANSWER, USER),
    "parts": with_parts(numbered(USER, ANSWER, USER, ANSWER)),
    "spaces and tags": numbered(
        USER | {"content": " Given# é \n"}, ANSWER | {"content": "<table>Say# 中</table> \n"}, USER, ANSWER
    ),
    "empty answer": numbered(USER, ANSWER | {"content": ""}, USER, ANSWER),
    "two answers in a row": numbered(USER, ANSWER, ANSWER, USER, ANSWER),
    "weights": numbered(USER, ANSWER | {"weight": 0}, USER, ANSWER | {"weight": 1}, USER, ANSWER | {"weight": 0}),
    "reasoning": numbered(USER, REASONED, USER, REASONED),
    "earlier reasoning": numbered(USER, REASONED, USER, ANSWER),
    "inline reasoning": numbered(USER, INLINE, USER, INLINE),
    "last call": numbered(USER, calling()),
    "call": numbered(SYSTEM, USER, calling(None), RESULT, ANSWER),
    "call with text": numbered(USER, calling("Say# wait."), RESULT, ANSWER, USER, ANSWER),
    "parallel calls": numbered(USER, calling(count=2), RESULT, RESULT, ANSWER),
    "reasoned calls": numbered(USER, calling() | REASONING, RESULT, calling() | REASONING, RESULT, REASONED),
    "earlier reasoned call": numbered(USER, calling() | REASONING, RESULT, REASONED, USER, REASONED),
    "call of weight 0": numbered(USER, calling("Say# wait.") | {"weight": 0}, RESULT, ANSWER),
    "result from the user": numbered(
        USER, REASONED, USER | {"content": "<tool_response>\nGiven#\n</tool_response>"}, REASONED
    ),
}
