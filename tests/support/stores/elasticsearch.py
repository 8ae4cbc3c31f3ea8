from tests.support.elastic import Server

SERVER = Server("elasticsearch", "elasticsearch")
missing, fresh = SERVER.missing, SERVER.fresh
