"""`lastream setup`: sets a station up in the browser.

`server` takes the page's requests, and `steps` carries them out on the job in `draft`, with pictures from `feed`.
`state` describes the outcome to the page.
"""
