from seckill.sale.ids import order_id


def test_an_order_id_never_changes_as_running_sales_depend_on_it():
    assert order_id("drop", "ann", "first-try") == "cb9f81d1b262f32050edd08fc0c61ef5"
