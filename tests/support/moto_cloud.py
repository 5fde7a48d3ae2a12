"""moto's EC2 on loopback, which turns down two instance types as AWS would."""

import io
import sys
from urllib.parse import parse_qs

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple

REFUSALS = {
    "p5.48xlarge": (
        "InsufficientInstanceCapacity",
        "We currently do not have sufficient p5.48xlarge capacity in the Availability Zone.",
    ),
    "g6.xlarge": (
        "VcpuLimitExceeded",
        "You have requested more vCPU capacity than your current vCPU limit of 0 allows.",
    ),
}
moto = DomainDispatcherApplication(create_backend_app)


def cloud(environ, respond):
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    asked = {key: values[0] for key, values in parse_qs(body.decode(errors="replace")).items()}
    if asked.get("Action") == "RunInstances" and asked["InstanceType"] in REFUSALS:
        error = "<Code>{}</Code><Message>{}</Message>".format(*REFUSALS[asked["InstanceType"]])
        respond("400 Bad Request", [("Content-Type", "text/xml")])
        return [f"<Response><Errors><Error>{error}</Error></Errors></Response>".encode()]
    return moto(environ | {"wsgi.input": io.BytesIO(body)}, respond)


if __name__ == "__main__":
    run_simple("127.0.0.1", int(sys.argv[1]), cloud, threaded=True)
