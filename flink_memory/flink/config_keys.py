"""The keys of Flink's checkpoint options."""

CHECKPOINT_INTERVAL = "execution.checkpointing.interval"
CHECKPOINT_RETENTION = "execution.checkpointing.externalized-checkpoint-retention"
RESTORE_PATH = "execution.state-recovery.path"
# Flink accepts these two under an older key as well.
CHECKPOINT_DIR, OLD_CHECKPOINT_DIR = "execution.checkpointing.dir", "state.checkpoints.dir"
CHECKPOINT_STORAGE, OLD_CHECKPOINT_STORAGE = "execution.checkpointing.storage", "state.checkpoint-storage"
