"""A scripted chat model for the example job: it finds the diet that each statement names."""

import re

from flink_memory.testing import ScriptedChatModel, facts_reply


class Diets(ScriptedChatModel):
    def __init__(self):
        super().__init__(self.answer)

    @staticmethod
    def answer(messages):
        diets = re.findall(r"(?m)^(\d+)\. .*I am (\w+)", messages[-1].content)
        return facts_reply(*({"attribute": "diet", "value": diet, "statement": int(n)} for n, diet in diets))
