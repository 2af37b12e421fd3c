//! On a Mac, /usr/bin/git and its like run the tools of the chosen Xcode, which may have any name and place.

use std::path::Path;

use super::search::Search;

/// The links in which `xcode-select` keeps its choice. Which of them exist depends on the version of macOS.
const LINKS: [&str; 2] = ["/var/select/developer_dir", "/var/db/xcode_select_link"];
/// By this a directory is known to be an Xcode.
const PROGRAM: &str = "Contents/Developer/usr/bin/xcodebuild";

impl Search<'_> {
    pub(super) fn xcode(&mut self) {
        for chosen in LINKS.into_iter().chain(self.env.get("DEVELOPER_DIR")).map(Path::new) {
            // Either the application is named, or its Contents/Developer.
            for application in [chosen.to_path_buf(), chosen.join("../..")] {
                if application.is_absolute() && application.join(PROGRAM).exists() {
                    self.needs.paths.push(application);
                }
            }
        }
    }
}
