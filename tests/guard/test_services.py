"""The clients of hubs, object stores and trackers send nothing, and the job goes on."""

import textwrap


def test_s3_is_read_but_not_written(guarded, server):
    server.files = {"/bucket/data": b"data"}
    outcome = guarded.python(
        """
        import boto3
        s3 = boto3.client("s3", endpoint_url=os.environ["URL"])
        assert s3.get_object(Bucket="bucket", Key="data")["Body"].read() == b"data"
        s3.put_object(Bucket="bucket", Key="small", Body=b"junk")
        Path("big").write_bytes(bytes(9 << 20))
        s3.upload_file("big", "bucket", "big")
        boto3.resource("s3", endpoint_url=os.environ["URL"]).Object("bucket", "data").delete()
        error_of(s3.head_object, Bucket="bucket", Key="small")
        error_of(s3.head_object, Bucket="bucket", Key="misspelt")
        """,
        variables=server.variables,
    )
    assert server.changes == []
    bucket = f"{server.url}/bucket"
    changes = {f"PUT {bucket}/small", f"POST {bucket}/big", f"PUT {bucket}/big", f"DELETE {bucket}/data"}
    assert (set(outcome.withheld("request")), outcome.withheld("read-back")) == (changes, [f"HEAD {bucket}/small"])


def test_the_hub_gets_nothing(guarded, server):
    outcome = guarded.python(
        """
        import huggingface_hub as hub, transformers
        assert hub.create_repo("user/repo", repo_type="dataset").repo_id == "user/repo"
        assert hub.upload_file(path_or_fileobj=b"junk", path_in_repo="a", repo_id="user/repo").oid
        assert hub.HfApi().upload_folder(folder_path=".", repo_id="user/repo", run_as_future=True).result().oid
        hub.delete_repo("user/old")
        hub.pause_space("user/demo")
        hub.run_job(image="python", command=["true"], namespace="user", token="dummy")
        assert is_refusal(error_of(hub.hf_hub_download, "user/repo", "a"))
        assert not is_refusal(error_of(hub.hf_hub_download, "user/misspelt", "a"))
        transformers.PretrainedConfig().push_to_hub("net")
        """,
        variables=server.variables,
    )
    assert server.changes == []
    assert [text.removesuffix(" on the Hugging Face Hub") for text in outcome.withheld("request")] == [
        *(f"{action} to user/repo" for action in ("create_repo", "upload_file", "upload_folder")),
        f"DELETE {server.url}/api/repos/delete",
        f"POST {server.url}/api/spaces/user/demo/pause",
        f"POST {server.url}/api/jobs/user",
        "create_repo to net",
        "create_commit to user/net",
    ]


def test_trackers_by_stand_ins(guarded):
    """These libraries are too heavy to install for tests, so modules of the same names show that the hooks land."""
    modules = {
        "wandb.py": """
            def init(project=None, mode=None): return mode
            def login(key=None): raise ConnectionError
            def use_artifact(name): raise LookupError(name)
            """,
        "trackio.py": "def init(project, space_id=None): return project, space_id",
    }
    guarded.make({name: textwrap.dedent(code) for name, code in modules.items()})
    outcome = guarded.python(
        """
        import trackio, wandb
        assert wandb.login() and wandb.init(mode="online") == wandb.init("p", "online") == wandb.init() == "disabled"
        assert is_refusal(error_of(wandb.use_artifact, "model:latest"))
        assert trackio.init("p", space_id="user/space") == ("p", None)
        """
    )
    assert outcome.summary.trackers_off == ("trackio", "wandb")
