"""Secrets to plant, the ways in which users mistype the URLs that hold them, and a search for them."""

import re

KEY = "Qz7xv9Wk-Jq4zx8Vb-Xw3kq6Zj"
_HEAD, _TAIL = KEY[:8], KEY[-8:]


def leaked(text):
    """The pieces of KEY in `text`. Hosts are printed in lower case."""
    return re.findall("(?i)" + KEY.replace("-", "|"), text)


def mistyped_urls(scheme, port):
    """URLs with the password KEY. Wherever one names a host, it is `port` on loopback."""
    host = f"127.0.0.1:{port}"
    starts = [":/", ":///", "//", ":", ";//", ":\\\\", " ://", "x://", "+other://", "://" + scheme + "://"]
    urls = [f"{scheme}{start}me:{KEY}@{host}/0" for start in starts]
    urls += [f"{before}{scheme}://me:{KEY}@{host}/0{after}" for before, after in ['""', "<>", "  ", ("URL=", "")]]
    urls += [f"{scheme}://me:{_HEAD}{inside}{_TAIL}@{host}/0" for inside in [*"@/?#:[]% &=\\\né", "@/", "@@", "://"]]
    urls += [f"{scheme}://me{colon}{KEY}@{host}/0" for colon in [*";/@ ,=", "::", ""]]
    urls += [f"{scheme}://me:{KEY}{at}{host}/0" for at in [*":/#2 ", "%40", ""]]
    urls += [f"{scheme}://me:{KEY}@{rest}" for rest in ("127.0.0.1:port/0", "[::1/0", f"{host}:1/0", f"{host} /0")]
    urls += [f"{scheme}://{host}/0{mark}password={KEY}" for mark in "?&;, "]
    urls += [f"{scheme}://{host}/0?{option}" for option in (f"pasword={KEY}", f"password:{KEY}", KEY)]
    urls += [f"{scheme}://{host}/0?password={_HEAD}&{_TAIL}", f"{scheme}://me:{KEY}/0", f"{scheme}://{host}@me:{KEY}"]
    urls += [f"me:{KEY}@{host}/0", f"jdbc:{scheme}://{host}/0?user=me&password={KEY}", f"{host},password={KEY}"]
    return [*urls, f"host=127.0.0.1 port={port} password='{_HEAD} {_TAIL}'", f"Server=127.0.0.1;Pwd={KEY}"]
