# This folder is the home of the Ray that edgeeval starts. A Ray head that does not find this
# file in its home asks the cloud providers' metadata addresses where it runs.
{}
