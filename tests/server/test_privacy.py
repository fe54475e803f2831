"""A client learns nothing of the server's files, or of what other clients wrote."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from servers import CHAT, COMPLETIONS, HELLO, long_tiny, serving
from support import load_plain, some_ids
from tiny_checkpoints import save_tiny_llama, write_json

import samebits
from samebits.api.origin import Recipe
from samebits.drafting.costs import Economy
from samebits.drafting.draft import Draft
from samebits.drafting.lookup import Lookup
from samebits.drafting.odds import Odds
from samebits.openai_api.naming import Naming


@pytest.mark.parametrize(("served_name", "shown"), [(None, "llama"), ("public", "public")])
def test_no_path_is_shown_and_a_response_still_replays(tmp_path, served_name, shown):
    folder, adapter = save_tiny_llama(tmp_path / "secret" / "llama"), tmp_path / "secret.safetensors"
    halves = {"A": np.full((2, 102), 0.1, np.float32), "B": np.full((36, 2), 0.1, np.float32)}
    save_file({f"model.layers.0.self_attn.v_proj.lora_{side}.weight": half for side, half in halves.items()}, adapter)
    write_json(tmp_path / "adapter_config.json", {"peft_type": "LORA", "r": 2, "lora_alpha": 4})
    body = {"messages": HELLO, "max_tokens": 3}
    with serving(load_plain(folder, lora=adapter, threads=1), name=served_name) as served:
        response = served.ask(CHAT, body | {"model": shown})[1]
        others = [served.ask(CHAT, body | more) for more in ({"stream": True}, {"model": "other"})]
        others += [served.ask(path) for path in ("/v1/models", f"/v1/models/{shown}", "/openapi.json", "/metrics")]
        assert served.ask(CHAT, body | {"model": str(folder)})[0] == (404 if served_name else 200)
    assert [status for status, _ in others] == [200, 404, 200, 200, 200, 200]
    assert "secret" not in json.dumps([response, others])
    assert response["model"] == response["choices"][0]["samebits"]["model"] == shown
    assert samebits.replay(response, folder, lora=adapter, threads=1)
    with pytest.raises(samebits.InputError, match="--lora"):
        samebits.replay(response, folder)


@pytest.mark.parametrize("recipe", [Recipe("someone/model", "a" * 40), Recipe("ollama:someone/model")])
def test_a_name_that_is_no_path_stays_for_replay(recipe):
    assert Naming.for_clients(recipe, None).name == recipe.model
    assert Naming.for_clients(recipe, "public").shown(vars(recipe)) == vars(recipe)


def test_only_the_same_client_and_user_find_a_prompt_in_the_cache():
    with serving(load_plain(long_tiny(), threads=1)) as served:

        def cached(body, **headers):
            before = served.metric('tokens_total{kind="cached"}')
            assert served.ask(COMPLETIONS, {"prompt": some_ids(100), "max_tokens": 1} | body, **headers)[0] == 200
            return served.metric('tokens_total{kind="cached"}') - before

        behind_a_proxy = {"X-Forwarded-For": "192.0.2.1"}
        for body, headers in [({}, {}), ({"user": "a"}, {}), ({"safety_identifier": "a"}, {}), ({}, behind_a_proxy)]:
            assert [cached(body, **headers), cached(body, **headers)] == [0, 99]


def test_what_the_model_predicted_for_one_client_is_not_drafted_for_another():
    def drafted(scope, tokens, previous=None):
        draft = Draft(tokens, 1, 300, None, None, previous)
        draft.cache_scope = scope
        lookup.propose([draft])
        return draft

    lookup = Lookup(Economy(1), Odds(), across_requests=True)
    first = drafted(b"one", [1, 2])
    first.root.prediction = 42
    drafted(b"one", [1, 2, 42], first)
    assert [list(drafted(scope, [1, 2]).root.children) for scope in (b"one", b"two")] == [[42], []]
