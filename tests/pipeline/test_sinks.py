from contextlib import ExitStack

import pytest

from streamer.config.settings import Settings
from streamer.errors import UserError
from streamer.pipeline.sinks import open_sinks


def test_vmc_reads_the_avatar_before_the_run_directory_is_created(tmp_path):
    (tmp_path / "avatar.vrm").write_text("text")
    settings = Settings(vmc=("127.0.0.1:39539",), avatar=tmp_path / "avatar.vrm", out=tmp_path / "run")
    with ExitStack() as stack, pytest.raises(UserError, match="as a VRM avatar"):
        open_sinks(stack, settings, {})
    assert not (tmp_path / "run").exists()
