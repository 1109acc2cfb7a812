"""`pip install` for tox's environments, by uv where scripts/test has brought it.

uv unpacks a wheel once and links it into each environment. It reads none of pip's settings, so
those that say where packages come from are handed over.
"""

from __future__ import annotations

import ast
import os
import subprocess
import sys

PIP = [sys.executable, "-I", "-m", "pip"]
UV_NAMES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "constraint": "UV_CONSTRAINT",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def pip_settings() -> dict[str, str]:
    listing = subprocess.check_output([*PIP, "config", "list"], text=True)
    found = dict(line.split("=", 1) for line in listing.splitlines())
    return {
        name.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # a later one wins
        for name, value in found.items()
        if name.startswith(section)
    }


def main() -> int:
    uv = os.environ.get("UNISAMPLE_UV")
    # uv does not see the base Python's packages, and would install another torch over them.
    sees_base = any(
        path.startswith(sys.base_prefix + os.sep)
        and not path.startswith(sys.prefix + os.sep)
        and path.endswith("-packages")
        for path in sys.path
    )
    settings = pip_settings() if uv and not sees_base else None
    if not uv or settings is None or "no-index" in settings:
        return subprocess.call([*PIP, "install", "-q", "--no-compile", *sys.argv[1:]])
    variables = {UV_NAMES[name]: value for name, value in settings.items() if name in UV_NAMES}
    if "find-links" in settings:
        variables["UV_FIND_LINKS"] = ",".join(settings["find-links"].split())
    as_pip = ["--index-strategy", "unsafe-best-match"]  # the best version of all indexes
    command = [uv, "pip", "install", "-q", "--python", sys.executable, *as_pip, *sys.argv[1:]]
    return subprocess.call(command, env=os.environ | variables)


if __name__ == "__main__":
    sys.exit(main())
