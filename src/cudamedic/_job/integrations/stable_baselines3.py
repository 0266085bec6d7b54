"""Lets the loops of `learn` jump."""

from ..._core.import_hooks import when_imported
from .. import extensions
from ..extensions import Executor


def install(_executor: Executor) -> None:
    follow, package = extensions.follow_loops, "stable_baselines3.common"
    when_imported(f"{package}.off_policy_algorithm", lambda module: follow(module.OffPolicyAlgorithm.learn))
    when_imported(f"{package}.on_policy_algorithm", lambda module: follow(module.OnPolicyAlgorithm.learn))
