"""Run in a clean system: answers every request over TLS with 404, while the command in its arguments runs."""

import http.server
import os
import ssl
import subprocess
import sys
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print("reached over TLS", flush=True)
        self.send_error(404)


server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("hub.pem", "hub.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(sys.argv[1:], env=os.environ | {"HF_ENDPOINT": f"https://127.0.0.1:{server.server_port}"}, check=False)
