"""Runs before a frozen app does. If the app has started itself to isolate a run, it never gets further than this."""

import sys

if sys.argv[1:2] == ["--fl-client-isolated"]:
    import runpy

    runpy.run_path(f"{vars(sys)['_MEIPASS']}/fl_client/engines/isolation/sandbox.py", run_name="__main__")
