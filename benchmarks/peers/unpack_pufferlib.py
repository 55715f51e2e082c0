"""Unpacks PufferLib's Python files into a folder, from the index that pip is configured to use.

`pip download` would run its setup.py, which downloads native libraries. pip has no public way to
save a source archive unbuilt, so this borrows its finder; constraints.txt pins pip for that reason.
"""

import hashlib
import io
import sys
import tarfile
from pathlib import Path

from pip._internal.commands import create_command
from pip._vendor.packaging.specifiers import SpecifierSet

VERSION = "3.0.0"
SHA256 = "7df3a3e3f5f894d78d2a1f5374097890aec01473183e748abefe4f3faa10eaa9"


def download():
    command = create_command("download")
    options, _ = command.parse_args(["--no-binary", ":all:"])
    with command.main_context():
        session = command.get_default_session(options)
        finder = command._build_package_finder(options, session)
        best = finder.find_best_candidate("pufferlib", SpecifierSet(f"=={VERSION}")).best_candidate
        if best is None:
            sys.exit(f"pip's index has no source archive of pufferlib {VERSION}")
        reply = session.get(best.link.url_without_fragment, headers={"Accept-Encoding": "identity"})
        reply.raise_for_status()
        return reply.content


def main(target):
    data = download()
    if hashlib.sha256(data).hexdigest() != SHA256:
        sys.exit(f"the archive of pufferlib {VERSION} does not have the expected checksum")
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            name = member.name.partition("/")[2]
            if name == "PKG-INFO":  # so that its version is read like any other package's
                name = f"pufferlib-{VERSION}.dist-info/METADATA"
            elif not (member.isfile() and name.startswith("pufferlib/") and name.endswith(".py")):
                continue
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(archive.extractfile(member).read())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
