from denband import Client


def test_a_feature_after_128_others_can_decide(replica, placement):
    filler = {f"f{index:03}": "same" for index in range(128)}
    with Client(replica.url, timeout=30) as client:

        def recommend(wanted, **more):
            return client.recommend(["a", "b"], placement=placement, context=filler | {"wants": wanted}, **more)

        for wanted, shown in ["aa", "ab", "ba", "bb"] * 150:
            answer = recommend(wanted, logged={"arm": shown})
            client.feedback(answer.decision_id, shown == wanted, wait=True)
        for wanted in "ab":
            assert max(recommend(wanted).ranking, key=lambda ranked: ranked.mean).id == wanted
