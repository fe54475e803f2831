"""OpenAI's answers with no HTTP."""

from samebits import SamebitsError
from samebits.openai_api import ApiError, api_error, prepare
from samebits.openai_api.naming import Naming


def answer(model, url, body, served_name=None, naming=None, **options):
    """The status and the body. The options are those of `prepare`."""
    naming = naming or Naming.for_clients(model.runtime.recipe, served_name)
    try:
        exchange = prepare(model, url, body, naming, **options)
        if exchange.request.stream:
            raise ApiError(400, "stream is not available here", "stream")
        model.runtime.engine.run(exchange.jobs)
        return 200, exchange.response()
    except SamebitsError as error:
        failure = api_error(error)
        return failure.status, failure.body
