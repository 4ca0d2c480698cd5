"""One call through requests, with urllib3's Retry as its documentation sets it up."""

import os
import sys

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

retry = Retry(total=3, backoff_factor=0.5, status_forcelist=[502, 503, 504])
session = requests.Session()
session.mount("http://", HTTPAdapter(max_retries=retry))

method = sys.argv[1]
body = {"amount": 100} if method == "POST" else None
session.request(method, os.environ["TEIMOSO_URL"] + "/charges", json=body).raise_for_status()
