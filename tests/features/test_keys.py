from denband.features.keys import digest, identities, identity


def test_an_id_has_the_key_of_the_same_text_as_a_value_so_that_the_two_can_match():
    ids = ["boots", "", "été", "7"]
    assert identities(ids).tobytes() == b"".join(map(digest, ids))
    assert [identity(arm).tobytes() for arm in ids] == list(map(digest, ids))
