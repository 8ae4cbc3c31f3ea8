"""The keys of Flink's checkpoint options."""

CHECKPOINT_INTERVAL = "execution.checkpointing.interval"
CHECKPOINT_RETENTION = "execution.checkpointing.externalized-checkpoint-retention"
CLAIM_MODE = "execution.state-recovery.claim-mode"
# Flink accepts these under an older key as well.
RESTORE_PATH, OLD_RESTORE_PATH = "execution.state-recovery.path", "execution.savepoint.path"
CHECKPOINT_DIR, OLD_CHECKPOINT_DIR = "execution.checkpointing.dir", "state.checkpoints.dir"
CHECKPOINT_STORAGE, OLD_CHECKPOINT_STORAGE = "execution.checkpointing.storage", "state.checkpoint-storage"
