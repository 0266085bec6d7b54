"""Answers commits to the Hugging Face Hub whole, since each is a conversation that no single made-up answer carries on.

This holds nothing back that would otherwise be sent. It only lets `push_to_hub` return.
"""

import functools
from typing import Any

from ..._core.import_hooks import when_imported
from ..._core.patching import Function, arguments_by_name, assign, wrap, wrap_on_import
from .. import BLAME, journal

_COMMITS = ("create_commit", "delete_file", "delete_files", "delete_folder", "upload_file", "upload_folder")
_WITHOUT_RESULT = ("preupload_lfs_files", "upload_large_folder")
_READS = ("dataset_info", "list_repo_files", "model_info", "repo_info")

_withheld: set[str] = set()  # the repositories that this process believes it has written


def install(state: str) -> None:
    when_imported("huggingface_hub.hf_api", functools.partial(_guard_api, state))
    wrap_on_import("huggingface_hub.file_download", "hf_hub_download", _read_unmade_repository)
    # These read the repository that they have just made.
    wrap_on_import("datasets.arrow_dataset", "Dataset.push_to_hub", functools.partial(_skip_push, state))
    wrap_on_import("datasets.dataset_dict", "DatasetDict.push_to_hub", functools.partial(_skip_push, state))


def _guard_api(state: str, module: Any) -> None:
    for name in ("create_repo", *_COMMITS, *_WITHOUT_RESULT, *_READS):
        make = _read_unmade_repository if name in _READS else functools.partial(_skip_change, state, module)
        wrap(module.HfApi, name, make)
        if hasattr(module, name):  # the module's own functions are methods that it bound while it loaded
            assign(module, name, getattr(module.api, name))


def _note(state: str, original: Function, repository: str) -> None:
    from .requests import note

    _withheld.add(repository)
    note(state, journal.REQUEST, f"{original.__name__} to {repository} on the Hugging Face Hub")


def _skip_push(state: str, original: Function) -> Function:
    return lambda *args, **kwargs: _note(state, original, arguments_by_name(original, args, kwargs)["repo_id"])


def _skip_change(state: str, module: Any, original: Function) -> Function:
    def skip(*args: Any, **kwargs: Any) -> Any:
        given = arguments_by_name(original, args, kwargs)
        if "repo_id" not in given:
            return original(*args, **kwargs)  # to fail in its own words
        _note(state, original, given["repo_id"])
        # Without a namespace the Hub would supply the user's, which only it knows.
        repository = given["repo_id"] if "/" in given["repo_id"] else f"user/{given['repo_id']}"
        _withheld.add(repository)
        endpoint = given["self"].endpoint
        kind = f"{given['repo_type']}s/" if given.get("repo_type") not in (None, "model") else ""
        url = f"{endpoint}/{kind}{repository}"
        if original.__name__ == "create_repo":
            return module.RepoUrl(url, endpoint=endpoint)
        if original.__name__ in _WITHOUT_RESULT:
            return None
        commit = _made_up_commit(module.CommitInfo, url, endpoint, given)
        return given["self"].run_as_future(lambda: commit) if given.get("run_as_future") else commit

    return skip


def _made_up_commit(commit_info: Any, url: str, endpoint: str, given: dict[str, Any]) -> Any:
    fields = {
        "commit_url": f"{url}/commit/{'0' * 40}",
        "commit_message": given.get("commit_message") or "",
        "commit_description": given.get("commit_description") or "",
        "oid": "0" * 40,
        "pr_url": f"{url}/discussions/1" if given.get("create_pr") else None,
        "_endpoint": endpoint,
    }
    return commit_info(**{name: value for name, value in fields.items() if name in commit_info.__dataclass_fields__})


def _read_unmade_repository(original: Function) -> Function:
    def read(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            given = arguments_by_name(original, args, kwargs)
            if given.get("repo_id") not in _withheld:
                raise
            setattr(error, BLAME, True)
            if given.get("filename") == "README.md":
                # push_to_hub looks for a model card in the repository it has made, and expects only this failure.
                raise __import__("huggingface_hub.utils").utils.EntryNotFoundError(str(error)) from error
            raise

    return read
