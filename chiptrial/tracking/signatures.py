"""Signing with an SSH key, and finding a signature's signer, through OpenSSH's `ssh-keygen -Y`."""

import datetime
import subprocess
import tempfile
from pathlib import Path

from chiptrial.errors import InputError
from chiptrial.masking import quoted

NAMESPACE = "chiptrial-approval"  # so that a signature made for git or a login does not count
_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa", "id_ed25519_sk", "id_ecdsa_sk")


def usual_key() -> Path:
    keys = (Path.home() / ".ssh" / name for name in _USUAL_KEYS)
    if key := next(filter(Path.is_file, keys), None):
        return key
    raise InputError("There is no SSH key in ~/.ssh. Name yours with --key, or run `ssh-keygen`.")


def sign(content: bytes, key: Path) -> bytes:
    """From a file, which leaves the terminal free to ask for a passphrase."""
    with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
        (file := Path(scratch, "statement")).write_bytes(content)
        done = _ssh_keygen("sign", "-f", key.absolute(), "-n", NAMESPACE, file)
        if done.returncode:
            cause = quoted(done.stderr.decode(errors="replace").replace(scratch, ""))
            raise InputError(
                f"{key} cannot sign ({cause}). Give --key a private key, or the public half of "
                "one that your SSH agent holds."
            )
        return file.with_suffix(".sig").read_bytes()


def signer(content: bytes, signature: bytes, allowed: Path, at: datetime.datetime) -> str:
    """The name that `allowed` gave the key at that time. Raises InputError if it does not hold."""
    try:
        signers = allowed.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InputError(f"{allowed} cannot be read ({error.strerror})") from None
    with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
        for name, text in (("signers", signers), ("signature", signature)):
            Path(scratch, name).write_bytes(text.replace(b"\r\n", b"\n"))  # as git may check out
        when = f"-Overify-time={at.astimezone():%Y%m%d%H%M%S}"
        files = "-f", Path(scratch, "signers"), "-s", Path(scratch, "signature"), when
        if _ssh_keygen("check-novalidate", *files[2:4], "-n", NAMESPACE, given=content).returncode:
            raise InputError("it was changed after it was signed")
        found = _ssh_keygen("find-principals", *files, given=b"")
        for name in found.stdout.decode(errors="replace").splitlines():
            done = _ssh_keygen("verify", *files, "-I", name, "-n", NAMESPACE, given=content)
            if done.returncode == 0:
                return name
    raise InputError(f"its key is not one that {allowed} allows")


def _ssh_keygen(
    *words: str | Path, given: bytes | None = None
) -> subprocess.CompletedProcess[bytes]:
    try:
        command = ["ssh-keygen", "-Y", *map(str, words)]
        return subprocess.run(command, input=given, capture_output=True, check=False)
    except FileNotFoundError:
        raise InputError("ssh-keygen is not on PATH. Install OpenSSH 8.7 or later") from None
