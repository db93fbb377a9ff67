"""distmvs status"""

import json

from distmvs.cli import options


def command(out: options.RunArgument, as_json: options.Json = False) -> None:
    """Show a run's progress or summary, from its store alone."""
    from distmvs.location import Location
    from distmvs.runtime.wording import status_text
    from distmvs.store.runs import read_status

    location = Location.of(out)
    status = read_status(location)
    print(json.dumps(status, indent=2) if as_json else status_text(status, location))
