"""A plugin that uses both hooks, and does almost no work in them."""


class Plugin:
    def reshape(self, request):
        request.headers["x-benchmark"] = "true"

    def judge(self, request, response):
        """Returning None keeps the default result."""


plugin = Plugin()
