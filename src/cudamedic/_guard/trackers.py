"""Switches experiment trackers off, or makes them local, in ways that let the script go on.

Variables do it for every process. Hooks repeat it where a script's own argument would win over a variable. Trackers
that only write files, such as TensorBoard, need neither: the overlay holds their files back.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from .._core.import_hooks import when_imported
from .._core.patching import Function, arguments_by_name, positional_names, wrap_on_import
from . import BLAME, journal

PACKAGES = (
    "aim",
    "clearml",
    "comet_ml",
    "dvclive",
    "mlflow",
    "neptune",
    "neptune_scale",
    "swanlab",
    "trackio",
    "wandb",
)

# Module, function, and the arguments that it is always given.
_FORCED: list[tuple[str, str, dict[str, Any]]] = [
    ("wandb", "init", {"mode": "disabled"}),
    ("swanlab", "init", {"mode": "disabled"}),
    ("comet_ml", "start", {"online": False}),
    ("comet_ml", "Experiment.__init__", {"disabled": True}),
    ("neptune", "Run.__init__", {"mode": "debug"}),
    ("neptune_scale", "Run.__init__", {"mode": "disabled"}),
    ("trackio", "init", {"space_id": None, "dataset_id": None, "bucket_id": None, "server_url": None}),
]

# Calls that need the service even when the tracker is off, and their result.
_SKIPPED: list[tuple[str, str, Any]] = [
    ("wandb", "login", True),
    ("wandb", "sweep", "rehearsal"),
    ("swanlab", "login", None),
    ("comet_ml", "login", None),
]


def switch_off(environment: dict[str, str], state: str) -> None:
    for name in ("BUCKET_ID", "DATASET_ID", "SERVER_URL", "SPACE_ID", "WEBHOOK_URL"):
        environment.pop(f"TRACKIO_{name}", None)
    for name in ("MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID"):  # these name records that the local store lacks
        environment.pop(name, None)
    environment.update(
        CLEARML_OFFLINE_MODE="1",
        COMET_AUTO_LOG_DISABLE="1",
        COMET_START_ONLINE="0",
        DVC_STUDIO_OFFLINE="true",
        MLFLOW_ALLOW_FILE_STORE="true",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_TRACKING_URI=_mlflow_store(state),
        NEPTUNE_MODE="debug",
        SWANLAB_MODE="disabled",
        WANDB_ERROR_REPORTING="false",
        WANDB_MODE="disabled",
    )


def install(state: str) -> None:
    for package in PACKAGES:
        when_imported(package, lambda module: journal.append(state, journal.TRACKER, module.__name__))
    for module, name, forced in _FORCED:
        wrap_on_import(module, name, functools.partial(_force_arguments, forced))
    for module, name, result in _SKIPPED:
        wrap_on_import(module, name, functools.partial(_always_return, result))
    wrap_on_import("wandb", "agent", _run_sweep_once)
    wrap_on_import("aim", "Run.__init__", _keep_aim_local)
    # MLflow has no off switch. Every client gets its store here, whatever address the script gave.
    for module in ("mlflow.tracking._tracking_service.utils", "mlflow.tracking._model_registry.utils"):
        wrap_on_import(module, "_get_store", functools.partial(_force_arguments, {"store_uri": _mlflow_store(state)}))


def _mlflow_store(state: str) -> str:
    return "file://" + os.path.join(state, "mlruns").replace("%", "%25").replace("#", "%23").replace("?", "%3F")


def _force_arguments(forced: dict[str, Any], original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        import inspect

        parameters = inspect.signature(original).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        by_position = positional_names(original)[: len(args)]
        values = list(args)
        for name, value in forced.items():
            if name in by_position:
                values[by_position.index(name)] = value
            elif name in parameters or name in kwargs or (takes_any and value is not None):
                kwargs[name] = value
        return original(*values, **kwargs)

    return call


def _always_return(result: Any, original: Function) -> Callable[..., Any]:
    return lambda *args, **kwargs: result


def _run_sweep_once(agent: Function) -> Function:
    def run(*args: Any, **kwargs: Any) -> None:
        if function := arguments_by_name(agent, args, kwargs).get("function"):
            try:
                function()
            except (AttributeError, KeyError) as error:
                setattr(error, BLAME, True)  # most likely a parameter that the sweep's server would have chosen
                raise

    return run


def _keep_aim_local(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        is_remote = str(arguments_by_name(original, args, kwargs).get("repo")).startswith("aim://")
        return _force_arguments({"repo": None} if is_remote else {}, original)(*args, **kwargs)

    return call
