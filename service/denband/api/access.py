"""Who may call what."""

from hashlib import sha256
from hmac import compare_digest
from typing import Literal
from urllib.parse import urlsplit

from denband.api.config import Config, is_loopback
from denband.api.problems import RefusedError

Role = Literal["api", "read", "admin"]

SERVING_PATHS = frozenset({"/recommend", "/feedback", "/shown"})
HEALTH_PATHS = frozenset({"/healthz", "/readyz"})
# Pages that a browser must load before it can be given a key. They hold no data.
PUBLIC_PATHS = HEALTH_PATHS | {"/", "/docs", "/openapi.json"}
PUBLIC_PREFIX = "/static/"


def role_for(method: str, path: str) -> Role | None:
    if path in SERVING_PATHS:
        return "api"
    if method not in ("GET", "HEAD"):
        return "admin"
    return None if path in PUBLIC_PATHS or path.startswith(PUBLIC_PREFIX) else "read"


class Access:
    def __init__(self, config: Config) -> None:
        keys = {"api": config.api_key, "read": config.read_key, "admin": config.admin_key}
        # Digests have one length, so the comparison gives nothing away.
        self._digests = {role: sha256(key.encode()).digest() for role, key in keys.items() if key}
        self._local_host: bytes | None = None

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if self._digests:
            if role := role_for(method, path):
                self._check_key(role, headers.get(b"authorization", b""))
        elif path not in HEALTH_PATHS:
            self._check_not_a_web_page(method, headers)

    def _check_key(self, needed: Role, authorization: bytes) -> None:
        scheme, _, key = authorization.partition(b" ")
        offered = sha256(key.strip() if scheme.lower() == b"bearer" else b"").digest()
        roles = [role for role, digest in self._digests.items() if compare_digest(offered, digest)]
        if not roles:
            raise RefusedError(401, "send a valid key as `Authorization: Bearer KEY`", "Authorization")
        if needed not in roles and "admin" not in roles:
            raise RefusedError(403, f"this route needs DENBAND_{needed.upper()}_KEY or the admin key", "Authorization")

    def _check_not_a_web_page(self, method: str, headers: dict[bytes, bytes]) -> None:
        """With no keys, any page open in a local browser could otherwise reach the service, or rebind a name to it."""
        host = headers.get(b"host", b"")
        if host != self._local_host:
            if not is_loopback(_hostname(host)):
                raise RefusedError(
                    403, "a service with no keys answers only to localhost and loopback addresses", "Host"
                )
            self._local_host = host
        origin = headers.get(b"origin")
        if origin is not None and origin != b"http://" + host:
            raise RefusedError(403, "a service with no keys does not answer other sites' pages", "Origin")
        media_type = headers.get(b"content-type", b"")
        if (
            media_type != b"application/json"
            and (media_type or headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in headers)
            and method in ("POST", "PUT", "PATCH")
            and not media_type.partition(b";")[0].strip().lower().endswith((b"/json", b"+json"))
        ):
            raise RefusedError(415, "must be application/json", "Content-Type")


def _hostname(host: bytes) -> str:
    try:
        return urlsplit(b"//" + host).hostname.decode()  # type: ignore[union-attr]
    except (ValueError, AttributeError):
        return ""
