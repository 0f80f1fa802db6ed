"""A small web service: each request makes an order, and is answered with the latest hundred, as JSON.

It prints the port that it listens on.
"""

import hashlib
import json
import logging
import sys
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ORDERS: deque[dict[str, object]] = deque(maxlen=100)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        items = [{"product": f"product {number}", "price": number * 1.25} for number in range(5)]
        ORDERS.append(json.loads(json.dumps({"path": self.path, "items": items})))
        body = json.dumps(list(ORDERS)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        logging.info(format, *args)


def main() -> None:
    logging.basicConfig(stream=sys.stderr, level=logging.INFO)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
