"""Prints how many scripts cloud-init's own code saves of each file of user data."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from cloudinit import handlers, helpers, user_data
from cloudinit.handlers.shell_script import ShellScriptPartHandler


def count(raw, folder):
    paths = SimpleNamespace(get_cpath=lambda _: folder, get_ipath_cur=lambda _: folder)
    registered = helpers.ContentHandlers()
    registered.register(ShellScriptPartHandler(paths))
    context = {
        "handlers": registered,
        "data": None,
        "frequency": "once-per-instance",
        "excluded": [],
    }
    message = user_data.UserDataProcessor(paths).process(raw)
    handlers.walk(message, handlers.walker_callback, context)
    return len(list(Path(folder).iterdir()))


for name in sys.argv[1:]:
    with TemporaryDirectory() as temporary:
        print(count(Path(name).read_bytes(), temporary))
