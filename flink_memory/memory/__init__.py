"""The memory of a key: sets, facts and search. It knows nothing of Flink."""

import sys

from flink_memory.memory.types import facts, redaction, settings

# A pickle names a class by its module. Records in older savepoints name these modules at this level.
sys.modules.update({f"{__name__}.{m.__name__.rpartition('.')[2]}": m for m in (facts, redaction, settings)})
