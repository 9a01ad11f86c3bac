"""The images' health check. It follows SAYLINE_PORT and SAYLINE_TLS_CERT, and cannot see flags."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

port = int(os.environ.get("SAYLINE_PORT") or 8000)
if os.environ.get("SAYLINE_TLS_CERT"):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # it names the public host
    connection: HTTPConnection = HTTPSConnection("127.0.0.1", port, timeout=4, context=context)
else:
    connection = HTTPConnection("127.0.0.1", port, timeout=4)
try:
    connection.request("GET", "/health")
    sys.exit(connection.getresponse().status != 200)
except OSError as error:
    sys.exit(str(error))
