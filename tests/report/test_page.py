import polars as pl

import whylift as wl

ARM, COLUMN = "<script>document.title='x'</script>优惠券", "订单 <b>datum.x['y']"


def test_the_report_opens_offline_with_the_decision_first_and_users_text_as_text(
    browser, campaign, campaign_roles, tmp_path
):
    table = campaign.with_columns(pl.col("offer").replace("coupon", ARM)).rename({"orders_last_year": COLUMN})
    result = wl.analyze(table, cost=2, value=30, budget=6000, id="customer", **campaign_roles)
    address = (result.save(tmp_path) / "report.html").as_uri()
    page, requested, complaints = browser.new_page(viewport={"width": 420, "height": 800}), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)

    assert (requested, complaints, page.locator("script").count()) == ([address], [], 0)
    assert page.locator("h1").inner_text() == result.summary["decision"]["statement"]
    sections = page.eval_on_selector_all("section", "all => all.map(section => section.id)")
    assert sections == ["decision", "effects", "gain", "plans", "segments", "robustness", "fairness", "assumptions"]
    labels = page.locator("svg text").all_text_contents()
    assert {ARM, COLUMN, "Targeted by the model", "At random", "Treating everyone"} <= set(labels)
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
    assert table["customer"][77] not in page.content()
