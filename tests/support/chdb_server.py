"""ClickHouse's HTTP interface in front of chDB, the real engine, whose own listener does not start.

python chdb_server.py FOLDER PORT. The user `reader` has the password in PASSWORD; `default` has none.
"""

import base64
import os
import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

PASSWORDS = {"default": "", "reader": os.environ.get("PASSWORD")}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        options = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        query = options.get("query", "") + self.rfile.read(int(self.headers["Content-Length"])).decode()
        login = base64.b64decode(self.headers.get("Authorization", "Basic ZGVmYXVsdDo=")[6:]).decode()
        user, _, password = login.partition(":")
        if PASSWORDS.get(user) != password:
            return self.fail(403, f"Code: 516. DB::Exception: {user}: Authentication failed.")
        form = re.search(r"\sFORMAT (\w+)\s*$", query)
        parameters = {name[6:]: value for name, value in options.items() if name.startswith("param_")}
        try:
            text = query[: form.start()] if form else query
            result = session.query(text, form[1] if form else "TabSeparated", params=parameters)
        except Exception as error:
            return self.fail(500, str(error))
        return self.reply(200, result.bytes())

    def fail(self, status, message):
        code = re.search(r"Code: (\d+)", message)
        self.reply(status, message.encode(), {"X-ClickHouse-Exception-Code": code[1] if code else "0"})

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    session = Session(sys.argv[1])
    HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
