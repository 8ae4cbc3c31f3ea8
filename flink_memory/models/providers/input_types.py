"""How hosted embedding models are told whether a text is a query or a document."""

from __future__ import annotations

import re
from typing import NamedTuple


class InputTypes(NamedTuple):
    parameter: str
    query: str
    #: None where that is what litellm sends anyway, so that stored vectors are the same with and without.
    document: str | None


#: By litellm's name of the model. A change to a row changes the vectors of existing stores.
_BY_MODEL = (
    (r"^cohere/embed-(?!.*-v2)|^bedrock/.*cohere\.embed", InputTypes("input_type", "search_query", None)),
    (r"^voyage/", InputTypes("input_type", "query", "document")),
    (r"^nvidia_nim/", InputTypes("input_type", "query", "passage")),
    (
        r"^(gemini|vertex_ai)/(gemini|text|text-multilingual)-embedding-00",
        InputTypes("task_type", "RETRIEVAL_QUERY", "RETRIEVAL_DOCUMENT"),
    ),
)


def input_types(model: str) -> InputTypes | None:
    return next((types for pattern, types in _BY_MODEL if re.search(pattern, model)), None)
