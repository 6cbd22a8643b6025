"""A web service whose requests share one Model, with no lock: overlapping calls run side by side.

python examples/web_service.py
curl --data-binary @digit.png http://127.0.0.1:8000
"""

import argparse
import io
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import litemux
from litemux import demo
from litemux.media.pictures import read_pixels

MOST_BYTES = 20 << 20


class Service(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model, port):
        super().__init__(("127.0.0.1", port), Handler)
        self.model = model


class Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_POST(self):
        model = self.server.model
        _, height, width, channels = model.inputs[0].shape
        try:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 < length <= MOST_BYTES:
                raise ValueError(f"send a picture of at most {MOST_BYTES} bytes")
            pixels, _ = read_pixels(io.BytesIO(self.rfile.read(length)), (width, height), channels)
        except ValueError as error:
            return self.reply(HTTPStatus.BAD_REQUEST, {"error": str(error)})
        scores = model.run(pixels / 255)[0][0]
        return self.reply(HTTPStatus.OK, {"digit": int(scores.argmax()), "score": float(scores.max())})

    def reply(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    with litemux.load(demo.MODEL) as model, Service(model, port) as service:
        print(f"{model.report.backend} serves http://127.0.0.1:{service.server_port}", flush=True)
        service.serve_forever()


if __name__ == "__main__":
    main()
