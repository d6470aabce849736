//! What a solution installs or leaves on its way, which is not its answer. Pure.

use std::path::Path;

const SYSTEM_FOLDERS: &str =
    "/bin /sbin /lib /lib64 /usr /var/lib /var/cache /var/log /run /logs/agent /solution /etc/alternatives /etc/ssl";
const OWN_PROGRAMS: [&str; 3] = ["/usr/local/bin", "/usr/local/sbin", "/usr/local/src"];
const TOOLS_FOLDERS: &str = "site-packages dist-packages node_modules __pycache__ .git .cache .npm .venv venv .cargo";

pub fn is_by_product(path: &str, workdir: &str) -> bool {
    let path = Path::new(path);
    let is_own = (workdir != "/" && path.starts_with(workdir)) || OWN_PROGRAMS.iter().any(|it| path.starts_with(it));
    let is_of_tool = path.iter().any(|name| TOOLS_FOLDERS.split(' ').any(|folder| name == folder));
    is_of_tool || (!is_own && SYSTEM_FOLDERS.split(' ').any(|folder| path.starts_with(folder)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_solution_installs_is_a_by_product_unless_it_lies_where_it_works() {
        for path in ["/usr/lib/a.so", "/var/lib/dpkg/status", "/usr/src/app/node_modules/a.js", "/app/.git/index"] {
            assert!(is_by_product(path, "/usr/src/app"), "{path}");
        }
        for path in ["/usr/src/app/a.js", "/usr/local/bin/tool", "/etc/nginx/nginx.conf", "/tmp/out", "/library/a"] {
            assert!(!is_by_product(path, "/usr/src/app"), "{path}");
        }
    }
}
