from tests.ibm.conftest import server as server
