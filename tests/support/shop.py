"""A front end's calls for one placement."""

from loadtest.servers.processes import eventually

TWO = [{"id": "a", "features": [0.1, 0.9]}, {"id": "b", "features": [0.7, 0.2]}]


class Shop:
    def __init__(self, http, placement):
        self.http, self.placement = http, placement

    def ask(self, candidates=TWO, **fields):
        return self.http.post("/recommend", json={"placement": self.placement, "candidates": candidates, **fields})

    def recommend(self, candidates=TWO, **fields):
        return self.ask(candidates, **fields).raise_for_status().json()

    def tell(self, decision, reward, wait=False, **fields):
        body = {"decision_id": decision if isinstance(decision, str) else decision["decision_id"], "reward": reward}
        return self.http.post("/feedback", json=body | fields, params={"wait": True} if wait else None)

    def reward(self, decision, reward, wait=False, **fields):
        response = self.tell(decision, reward, wait, **fields)
        assert response.status_code == 202, response.text
        return response.json()["status"]

    def configure(self, **settings):
        return self.http.patch(f"/placements/{self.placement}", json=settings).raise_for_status().json()

    def group(self, name="default", **query):
        return self.http.get(f"/groups/{name}", params={"placement": self.placement, **query}).raise_for_status().json()

    def settled(self, name="default"):
        """The group, once nothing in it waits."""
        return eventually(lambda: (group := self.group(name))["waiting"] == 0 and group)
