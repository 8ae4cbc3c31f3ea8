"""Chat history, memory blocks, and replies that use memory."""

import sys

from flink_memory.chat import base_block

# A pickle names a class by its module, and older ones name `BaseMemoryBlock` by this one.
sys.modules[f"{__name__}.block"] = base_block
