from tests.support.servers import tone_server


async def test_any_site_may_import_the_module_but_not_the_rest_of_the_page():
    async with tone_server() as http:
        for path, allowed in {"/sayline.js": "*", "/sayline-worklet.js": "*", "/": None}.items():
            reply = await http.get(path, headers={"Origin": "https://example.com"})
            assert reply.headers.get("Access-Control-Allow-Origin") == allowed
