"""`distmvs view`"""

from typing import Annotated

import typer

from distmvs.cli.options import RunArgument


def command(
    out: RunArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, help="If it is taken, the next free one is used.")] = 8080,
) -> None:
    """Serve the cloud and the cameras to a browser, on loopback, until Ctrl-C."""
    import threading
    from contextlib import closing, suppress

    from distmvs.extras import require
    from distmvs.result import open_result

    result = open_result(out)
    require("viser", "view")
    from distmvs.report.viewer import Viewer

    with closing(Viewer(result, port, show_progress=True)) as viewer, suppress(KeyboardInterrupt):
        port = viewer.server.get_port()
        print(f"Open {viewer.server.url}")
        print(f"From another machine, first run there: ssh -N -L {port}:127.0.0.1:{port} THIS_MACHINE", flush=True)
        threading.Event().wait()
