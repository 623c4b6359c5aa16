from tests.browsing import PHONE
from tests.conftest import HOSTILE


def test_the_page_stands_alone_and_names_stay_text(lamp_run, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((lamp_run / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.title() == "Can these concepts be trusted?"
    assert "=lamps<i> has 4 concepts: " in page.inner_text("h1")
    page.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
    page.wait_for_function("[...document.images].every((image) => image.naturalWidth > 0)")
    assert sorted(page.locator(".sortable tbody th").all_inner_texts()) == sorted(HOSTILE)
    assert sorted(page.locator("#sliders th").all_inner_texts()) == sorted(HOSTILE)
    column = 1 + [x.strip() for x in page.locator(".sortable thead th").all_text_contents()].index(
        "Present in"
    )
    for reverse in (False, True):
        page.get_by_role("button", name="Present in").click()
        shares = list(
            map(float, page.locator(f".sortable td:nth-child({column})").all_inner_texts())
        )
        assert shares == sorted(shares, reverse=reverse) != shares[::-1]


def test_the_page_fits_a_phone(lamp_run, new_page):
    page = new_page(PHONE)
    page.goto((lamp_run / "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
