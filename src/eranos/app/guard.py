"""Answer only the person who was shown the address.

The secret is the start of every path. A cookie would also go to any other server on this computer.
"""

import hmac
from collections.abc import Iterable
from dataclasses import dataclass
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wrappers import Response

HOST = "127.0.0.1"
_REFUSAL = (
    "This is not the address of the eranos that is running. Its address is new at each start: use "
    "the one that `eranos app` printed. Your work is still there.\n"
)


@dataclass(frozen=True)
class Guard:
    application: WSGIApplication
    token: str

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        given, slash, rest = environ["PATH_INFO"].removeprefix("/").partition("/")
        host = environ.get("HTTP_HOST")
        # Another name for this address would let a web page be of the same origin.
        ours = host in [f"{name}:{environ['SERVER_PORT']}" for name in (HOST, "localhost")]
        ours &= environ.get("HTTP_ORIGIN") in (None, f"http://{host}")
        if not (ours and hmac.compare_digest(given.encode(), self.token.encode())):
            return Response(_REFUSAL, 403, mimetype="text/plain")(environ, start)
        inside = {"SCRIPT_NAME": f"/{self.token}", "PATH_INFO": slash + rest}
        return self.application(environ | inside, start)
