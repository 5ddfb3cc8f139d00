"""keel's own graphs. A project of yours can name `keel_plugin.server` directly."""

from keel_plugin.server import distillation, forgetting, review, skill_scan

__all__ = ["distillation", "forgetting", "review", "skill_scan"]
