"""Shoppers whose tastes shift and return, and the ranker that the shop already has."""

from dataclasses import dataclass
from random import Random

PRODUCTS = ("coats", "swimwear", "shoes", "knitwear", "hats")

CLICK_IF_WANTED, CLICK_OTHERWISE = 0.85, 0.05
SHOPPERS = 100_000
# The first seasons are short, so that there is something to see at once.
SEASON_GROWTH = 1.3
LONGEST_SEASON = 3_000

# The existing ranker shows its bestseller, and a random product this often.
BESTSELLER = "knitwear"
RANDOM_SHARE = 0.6


@dataclass
class Crowd:
    """A group of shoppers. Seasons are counted in visits, so a slow machine tells the same story."""

    name: str
    tastes: tuple[str, ...]
    season_visits: float
    season: int = 0
    visits: int = 0

    @property
    def taste(self) -> str:
        return self.tastes[self.season % len(self.tastes)]

    def visit(self, product: str, rng: Random) -> bool:
        """Whether the shopper clicks."""
        clicked = rng.random() < (CLICK_IF_WANTED if product == self.taste else CLICK_OTHERWISE)
        self.visits += 1
        if self.visits >= self.season_visits:
            self.season, self.visits = self.season + 1, 0
            self.season_visits = min(self.season_visits * SEASON_GROWTH, LONGEST_SEASON)
        return clicked


def crowds() -> list[Crowd]:
    return [
        Crowd("london", ("coats", "swimwear"), 220),
        Crowd("sydney", ("swimwear", "shoes", "swimwear", "coats"), 330),
        Crowd("tokyo", ("shoes", "coats"), 800),
    ]


def existing_ranker(rng: Random) -> dict[str, object]:
    """Its choice, as a request's `logged`."""
    product = rng.choice(PRODUCTS) if rng.random() < RANDOM_SHARE else BESTSELLER
    chance = RANDOM_SHARE / len(PRODUCTS) + (1 - RANDOM_SHARE) * (product == BESTSELLER)
    return {"arm": product, "probability": chance}
